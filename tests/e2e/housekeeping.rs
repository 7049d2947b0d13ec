//! Freeing storage, and backups.

use std::fs;

use crate::bed::{Bed, GIT_TOKEN, Remote, eventually, sealed, with_berth};

fn unpacked_layers(bed: &Bed) -> usize {
    fs::read_dir(bed.data_dir().join("sandboxes/layers")).unwrap().count()
}

#[test]
fn deleting_a_session_removes_its_events_and_the_layers_that_no_fork_needs() {
    with_berth(|bed| {
        let image = bed.blobs();
        let parent = bed.shell("", "echo shared-$((40 + 2)) | tee /shared");
        bed.send(&parent, "echo own-$((40 + 2)) | tee /own").ok();
        let fork = bed.fork(&parent.session_id, "--at-turn 1");
        bed.suspend(&parent.session_id);
        bed.send(&parent, "true").ok();
        assert!(bed.has_stored("own-42"));

        bed.berth(&format!("session delete {}", parent.session_id)).ok();
        eventually("the layers to go", || (bed.blobs().len() == image.len() + 1).then_some(()));
        assert_eq!(
            bed.turn(&format!("send {fork}"), "cat /shared /own 2>/dev/null").output,
            "shared-42\n"
        );
        bed.berth(&format!("session delete {fork}")).ok();
        eventually("the unpacked layers to go", || {
            (bed.blobs() == image && unpacked_layers(bed) == 1).then_some(())
        });
        bed.down();
        assert!(!bed.has_stored("own-42") && !bed.has_stored("shared-42"));
    });
}

#[test]
fn an_archived_session_can_come_back_until_its_retention_ends() {
    sealed(|bed| {
        bed.start(&[]);
        let image = bed.blobs();
        let [archived, kept] = [(); 2].map(|()| bed.shell("", "echo $RANDOM | tee /work"));
        let id = &archived.session_id;
        bed.berth(&format!("session archive {id}")).ok();
        bed.berth(&format!("send {id} true")).fails_with("unarchive");
        bed.berth(&format!("session unarchive {id}")).ok();
        assert_eq!(bed.send(&archived, "cat /work").ok(), archived.ok());
        bed.berth(&format!("session archive {id}")).ok();

        bed.down();
        bed.up(&["--retention", "1s"]);
        eventually("the deletion", || (bed.blobs().len() == image.len() + 1).then_some(()));
        bed.berth(&format!("session show {id}")).fails_with("no such session");
        assert_eq!(bed.send(&kept, "cat /work").ok(), kept.ok());
    });
}

#[test]
fn past_its_limit_the_least_recently_used_snapshot_goes_and_a_session_on_it_stays_whole() {
    sealed(|bed| {
        bed.start(&["--snapshot-limit", "2500KB", "--cache-limit", "1KB"]);
        bed.write("setup.sh", "head -c 1M /dev/urandom > /tool");
        let start = |name: &str| bed.shell(&format!("-e {name}"), "md5sum /tool");
        let [_, second] = ["first", "second"].map(|name| {
            bed.berth(&format!("env create {name} --setup-script setup.sh")).ok();
            start(name)
        });
        bed.berth("env create third --setup-script setup.sh").ok();
        start("first").ok();
        let third = start("third");
        eventually("a snapshot to go", || {
            (bed.json("env show second")["snapshots"][0].is_null()).then_some(())
        });
        assert_eq!(start("first").step("setup"), "cached");

        let others = bed.json("session list");
        let others = others
            .as_array()
            .unwrap()
            .iter()
            .map(|session| session["session_id"].as_str().unwrap());
        others.filter(|id| *id != third.session_id).for_each(|id| bed.suspend(id));
        eventually("only the layers in use to be left", || {
            (unpacked_layers(bed) == 2).then_some(())
        });
        assert_eq!(bed.send(&third, "md5sum /tool").ok(), third.ok());
        assert_eq!(bed.send(&second, "md5sum /tool").ok(), second.ok());
    });
}

#[test]
fn a_backup_of_a_running_server_restores_whole_into_an_empty_folder() {
    with_berth(|bed| {
        let remote = Remote::new(bed, "git.test/acme/private", "main");
        remote.commit(&[("file", "first\n")]);
        bed.berth_with_input("git connect git.test", GIT_TOKEN).ok();
        bed.environment("", "echo $RANDOM > /tool");
        let flags = format!("-e e --repo {}", remote.url);
        let session = bed.shell(&flags, "echo edit >> file; cat /tool file");
        let events = bed.json(&format!("session events {}", session.session_id));
        bed.berth("backup backup.tar").ok();
        bed.berth("backup backup.tar").fails_with("exists already");
        bed.berth("restore backup.tar").fails_with("is running");
        bed.down();
        bed.berth("restore backup.tar").fails_with("exists already");
        fs::remove_dir_all(bed.data_dir()).unwrap();

        let whole = fs::read(bed.scratch.join("backup.tar")).unwrap();
        let mut flipped = whole.clone();
        flipped[whole.len() / 2] ^= 1;
        for (damaged, cause) in
            [(&flipped[..], "corrupt"), (&whole[..whole.len() / 2], "not a whole backup")]
        {
            bed.write("damaged.tar", damaged);
            bed.berth("restore damaged.tar").fails_with(cause);
        }
        bed.berth("restore backup.tar").ok();
        bed.up(&["--allow-private", "127.0.0.1/32"]);
        let restored = bed.json(&format!("session events {}", session.session_id));
        assert!(restored.as_array().unwrap().starts_with(events.as_array().unwrap()));
        assert_eq!(bed.send(&session, "git fetch -q && cat /tool file").ok(), session.ok());
        assert_eq!(bed.shell(&flags, "true").step("setup"), "cached");
    });
}
