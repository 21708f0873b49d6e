//! The alerts, and the dashboard against a real Prometheus.

use crate::support::*;

#[test]
fn the_alerts_fire_when_they_should_and_not_before() {
    Run::new("promtool").words("test rules tests/fixtures/alerts-test.yaml").ok();
}

#[test]
fn every_query_of_the_dashboard_has_an_answer_and_every_metric_is_in_the_manual() {
    let t = Scenario::shared("metrics");
    t.apply([
        reservation("db", json!({"cpu": "10m"})),
        volume("old", "16Mi").on("node1"),
        volume("data", "16Mi"),
        pod("user").mount("data"),
    ]);
    t.fill("user");
    t.reason("bpv/old", "Bound", "");
    t.delete("bpv/old");

    let (dir, pods) = (tempfile::tempdir().unwrap(), [release::pods("controller"), release::pods("agent")].concat());
    let free_address = || std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    // This machine has no route to the pods.
    let proxy = free_address();
    let _proxy = kubectl(&format!("proxy --port {}", proxy.port())).start();
    let target = |pod: &Value| {
        let path = format!("/api/v1/namespaces/berth-system/pods/{}:8080/proxy/metrics", name_of(pod));
        json!({"targets": [proxy], "labels": {"__metrics_path__": path, "pod": name_of(pod)}})
    };
    let job = json!({"job_name": "berth", "static_configs": pods.iter().map(target).collect::<Value>()});
    let config = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]});
    std::fs::write(dir.path().join("config.yaml"), config.to_string()).unwrap();
    let address = free_address();
    let flags = format!(
        "--config.file={0}/config.yaml --storage.tsdb.path={0}/data --web.listen-address={address}",
        dir.path().display()
    );
    let _prometheus = Run::new("prometheus").words(&flags).start();
    let answer = |query: &str| {
        eventually(&format!("{query} has an answer"), || {
            let found = Run::new("promtool").words(&format!("query instant http://{address}")).arg(query).attempt()?;
            require(found.contains("=>") && !found.contains("NaN"), &found).map(|()| found)
        })
    };
    answer("sum(up) == 4 and sum(berth_leader) == 1");
    t.apply([pod("bound-while-watched")]);
    let dashboard: Value = serde_json::from_str(&read("charts/berth/files/dashboard.json")).unwrap();
    items(&dashboard["panels"]).iter().for_each(|panel| drop(answer(&text(&panel["targets"][0]["expr"]))));
    answer(&format!("berth_erase_timestamp_seconds{{namespace='{}',name='old'}} - time() > 86400 * 2", t.name));

    let manual = read("docs/monitoring.md");
    for line in
        pods.iter().map(release::metrics).collect::<String>().lines().filter_map(|line| line.strip_prefix("# TYPE "))
    {
        assert_says(&manual, &format!("`{}", line.split(' ').next().unwrap()));
    }
}
