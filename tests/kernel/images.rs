//! What an Image needs of a real kernel.

use crate::support::*;

#[test]
fn a_mounted_image_grows() {
    let t = Scenario::emulated("grow", false);
    t.apply([vm::volume("data", "ext4", "Image", "32Mi"), pod("user").mount("data")]);
    let (sum, user) = (t.fill("user"), t.running("user"));
    t.patch("bpv/data", json!({"spec": {"size": "96Mi"}}));
    t.well("bpv/data", "96Mi");
    assert!(t.df("user", "/data").0 > 64);
    assert_eq!(t.checksum("user"), sum);
    t.assert_undisturbed(&user);
}

#[test]
fn an_image_has_its_disks_sector_size_and_so_direct_io() {
    let t = Scenario::emulated("sectors", false);
    let disks = [("xfs", "4096"), ("ext4", "512")];
    t.apply(disks.map(|(name, _)| vm::volume(name, name, "Image", "16Mi")));
    t.apply([vm::user("user", &["xfs", "ext4"])]);
    t.running("user");
    for (name, size) in disks {
        let device = vm::on(&format!(
            "losetup -nl -O LOG-SEC,DIO -j {}/image",
            vm::volume_dir(&t, name)
        ))
        .ok();
        assert_eq!(device.split_whitespace().collect::<Vec<_>>(), [size, "1"]);
    }
}
