//! The metrics, and the dashboard against a real Prometheus.

use crate::support::*;

fn give_the_metrics_values(t: &Namespace) {
    t.apply([
        resource_quota("all", json!({"requests.storage": "1Gi"})),
        reservation("db", json!({"cpu": "10m"})),
        volume("old", "16Mi").on("node1"),
        volume("data", "16Mi"),
        pod("user").mount("data"),
    ]);
    t.fill("user");
    t.reason("bpv/old", "Bound", "");
    t.delete("bpv/old");
    let anywhere = json!({"nodeSelector": {"kubernetes.io/os": "linux"}, "standby": {}});
    let failover =
        object("berth.dev/v1", "Restore", "failover").spec(json!({"volumes": ["kept"], "from": {"standby": true}}));
    t.apply([volume("kept", "16Mi").spec(anywhere), failover]);
}

#[test]
fn every_query_of_the_dashboard_has_an_answer() {
    let t = Scenario::shared("metrics");
    give_the_metrics_values(&t);
    let s3 = s3::S3::with_target(&t, &[&t.name], json!({}));
    t.apply([s3::backup("now", &["data"], &s3.name)]);
    t.ready("backup/now");

    let (dir, pods) = (
        tempfile::tempdir().unwrap(),
        [release::pods("controller"), release::pods("agent")].concat(),
    );
    let target = |pod: &Value| {
        let address = format!("{}:8080", text(&pod["status"]["podIP"]));
        json!({"targets": [address], "labels": {"pod": name_of(pod)}})
    };
    // As the chart's PodMonitor has it.
    let job = json!({
        "job_name": "berth",
        "scheme": "https",
        "tls_config": {"insecure_skip_verify": true},
        "authorization": {"credentials": release::metrics_token().unwrap()},
        "static_configs": pods.iter().map(target).collect::<Value>(),
    });
    let config = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]});
    std::fs::write(dir.path().join("config.yaml"), config.to_string()).unwrap();
    let address = "127.0.0.1:9090";
    let flags = format!(
        "--config.file={0}/config.yaml --storage.tsdb.path={0}/data --web.listen-address={address}",
        dir.path().display()
    );
    let _prometheus = release::beside_the_api_server("prometheus").words(&flags).start();
    let answer = |query: &str| {
        eventually(&format!("{query} has an answer"), || {
            let found = release::beside_the_api_server("promtool")
                .words(&format!("query instant http://{address}"))
                .arg(query)
                .attempt()?;
            require(found.contains("=>") && !found.contains("NaN"), &found).map(|()| found)
        })
    };
    answer("sum(up) == 4 and sum(berth_leader) == 1");
    t.apply([pod("bound-while-watched")]);
    let dashboard: Value = serde_json::from_str(&read("charts/berth/files/dashboard.json")).unwrap();
    items(&dashboard["panels"])
        .iter()
        .for_each(|panel| drop(answer(&text(&panel["targets"][0]["expr"]))));
    answer(&format!(
        "berth_erase_timestamp_seconds{{namespace='{}',name='old'}} - time() > 86400 * 2",
        t.name
    ));
}

#[test]
fn every_metric_is_in_the_manual() {
    let t = Scenario::shared("documented");
    give_the_metrics_values(&t);
    let pods = [release::pods("controller"), release::pods("agent")].concat();
    let pages = eventually(
        "the volumes have been measured and the deleted one has a deadline",
        || {
            let pages: String = pods.iter().map(release::metrics).collect();
            let ours = |metric: &str| {
                pages
                    .lines()
                    .any(|line| line.starts_with(metric) && line.contains(&t.name))
            };
            require(
                ours("berth_volume_used_bytes") && ours("berth_erase_timestamp_seconds"),
                &pages,
            )?;
            Ok(pages)
        },
    );
    let manual = read("docs/monitoring.md");
    for line in pages.lines().filter_map(|line| line.strip_prefix("# TYPE ")) {
        assert_says(&manual, &format!("`{}", line.split(' ').next().unwrap()));
    }
}

#[test]
fn the_leader_and_the_agents_measure_their_reconciles_queues_and_watches() {
    let t = Scenario::shared("reconciles");
    t.apply([volume("one", "16Mi").on("node1"), volume("two", "16Mi").on("node2")]);
    t.reason("bpv/one", "Bound", "");
    t.reason("bpv/two", "Bound", "");
    for pod in [release::leader(), release::agent("node1"), release::agent("node2")] {
        let page = eventually(&format!("{} has counted a reconcile", name_of(&pod)), || {
            let page = release::metrics(&pod);
            let counted = page
                .lines()
                .any(|line| line.starts_with("berth_reconciles_total{kind=") && !line.ends_with(" 0"));
            require(counted, &page)?;
            Ok(page)
        });
        for series in [
            "berth_reconcile_errors_total{kind=",
            "berth_reconcile_duration_seconds_count{kind=",
            "berth_queue_depth",
            "berth_watch_unsynced{kind=\"storedvolumes.berth.dev\"}",
        ] {
            assert_says(&page, &format!("\n{series}"));
        }
    }
}
