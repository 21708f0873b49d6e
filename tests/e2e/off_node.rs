//! The example of a backup to S3, and the way back after a dead disk.

use crate::support::*;

fn example(name: &str) -> String {
    read(&format!("examples/backup/{name}.yaml")).replace("restic/restic:0.18.0", "berth.test/restic:1")
}

/// Starts an S3 server, and makes the Secret that leads restic to it.
fn start_s3(t: &Namespace) {
    let image = cluster::dir().join("run/restic.tar");
    Run::new(repo("tests/cluster/restic-image")).arg(&image).ok();
    cluster::command("load").arg(&image).ok();
    // Machines that boot later need not import it again.
    std::fs::remove_file(cluster::dir().join("images/restic.tar")).unwrap();
    let serve = "mkdir -p /tmp/s3/backups; rclone serve s3 --addr :9000 --auth-key key,secret /tmp/s3";
    let probe =
        json!({"image": "berth.test/restic:1", "readinessProbe": {"tcpSocket": {"port": 9000}, "periodSeconds": 1}});
    t.apply([pod("s3").script(serve).container(probe)]);
    let address = text(&t.running("s3")["status"]["podIP"]);
    t.apply([object("v1", "Secret", "restic").with(json!({"stringData": {
        "RESTIC_REPOSITORY": format!("s3:http://{address}:9000/backups"), "RESTIC_PASSWORD": "password",
        "AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret",
    }}))]);
}

#[test]
#[ignore = "`make soak` runs it"]
fn the_example_backs_a_running_volume_up_leaves_no_copy_and_brings_it_back_after_a_dead_disk() {
    let t = Scenario::alone("restic");
    let store = Disk::new(&t, "512M").start(1);
    start_s3(&t);
    // The claim goes to the one store that is open, and later to any.
    let others: Vec<String> = t
        .list("stores")
        .iter()
        .filter(|it| is_ready(it))
        .map(name_of)
        .filter(|id| *id != store)
        .collect();
    let cordon = |others: &[String], cordoned: bool| {
        others
            .iter()
            .for_each(|id| release::system().patch(&format!("store/{id}"), json!({"spec": {"cordoned": cordoned}})));
    };
    cordon(&others, true);
    let reopened = others.clone();
    t.afterwards(move || cordon(&reopened, false));
    t.apply([claim("data", "berth", "100Mi"), pod("user").mount("data")]);
    let sum = t.fill("user");
    cordon(&others, false);

    t.kubectl("apply -f -").input(&example("cronjob")).ok();
    t.kubectl("create job now --from cronjob/backup").ok();
    t.has("job/now", "/status/succeeded", 1);
    eventually("the copy is gone", || require(t.stored().len() == 1, t.stored().len()));

    t.delete("pod/user");
    eject(1);
    eventually("the disk is given up", || {
        berth(&format!("forget {store} --recreate-empty --yes")).attempt()
    });
    t.kubectl("apply -f -").input(&example("restore")).ok();
    t.has("job/restore", "/status/succeeded", 1);
    t.apply([pod("user").mount("data")]);
    assert_eq!(t.checksum("user"), sum);
}
