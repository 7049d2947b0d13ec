//! The isolation `process`: its workspace, its checkpoints, and that nothing of a session outlives
//! it.

use rustix::process::Signal;

use crate::bed::{Bed, Checkout, Remote, Turn, eventually, sealed, with_pool};

const LISTING: &str = "find . -path ./.git -prune -o -mindepth 1 -printf '%p %y %m %l\n' | sort; \
                       git status --short; cat file";

fn work_moves_between_runners(bed: &mut Bed) {
    bed.serve("");
    bed.pool("p", "");
    bed.configure_git();
    let remote = Remote::new(bed, "git.test/acme/app", "main");
    remote.commit(&[("file", "first\n"), ("gone/inner", "x\n")]);
    let mut first = bed.runner("first", "");
    let work = "echo edit >> file; rm -r gone; ln -s file link; echo x > .wh.file; ln file hard; \
                chmod 751 hard; echo $PWD";
    let session = bed.shell(&format!("-e p --repo {}", remote.url), work);
    assert_eq!(session.ok(), format!("{}/home/first/acme/app", bed.scratch.display()));
    // Past the longest chain.
    for turn in 0..34 {
        bed.turn(
            &format!("send {} --detach", session.session_id),
            &format!("rm -f turn*; echo > turn{turn}"),
        );
    }
    let before =
        bed.send(&session, &format!("echo kept > $CLAUDE_CONFIG_DIR/note; rm turn*; {LISTING}"));
    bed.suspend(&session.session_id);
    assert_eq!(first.wait(), 0);

    let mut second = bed.runner("second", "--capacity 2 --drain-grace-sec 60");
    assert_eq!(bed.send(&session, LISTING).ok(), before.ok());
    let facts = "cat $CLAUDE_CONFIG_DIR/note; stat -c %h file; mkdir -p cache/locked; touch \
                 cache/locked/x ../beside; chmod -R a-w cache";
    assert_eq!(bed.send(&session, facts).ok(), "kept\n2");
    assert!(bed.berth(&format!("session diff {}", session.session_id)).ok().contains("+edit"));
    let fork = bed.fork(&session.session_id, "--at-turn 3");
    assert_eq!(bed.turn(&format!("send {fork}"), "ls turn*").ok(), "turn1");
    second.signal(Signal::TERM);
    assert_eq!((second.wait(), bed.sh("ls home/second/_sessions").ok()), (0, String::new()));

    let _third = bed.runner("first", "");
    assert_eq!(
        bed.send(&session, "ls cache/locked; ls $CLAUDE_CONFIG_DIR/../workspace/acme").ok(),
        "x\nbeside"
    );
}

#[test]
fn uncommitted_work_moves_between_runners_of_root() {
    sealed(work_moves_between_runners);
}

#[test]
fn uncommitted_work_moves_between_runners_of_an_ordinary_user() {
    sealed(|bed| {
        bed.become_ordinary_user(false);
        work_moves_between_runners(bed);
    });
}

#[test]
fn a_runner_with_one_slot_reuses_the_clone_that_it_finds() {
    with_pool("", |bed| {
        bed.configure_git();
        let remote = Remote::new(bed, "git.test/acme/app", "main");
        (0..4).for_each(|number| drop(remote.commit(&[("file", &format!("{number}\n"))])));
        bed.sh(&format!(
            "git clone -q --depth 2 {} home/warm/acme/app; touch home/warm/acme/app/built",
            remote.url
        ))
        .ok();
        remote.commit(&[("file", "newest\n")]);
        let (flags, look) = (
            format!("-e p --repo {}", remote.url),
            "git rev-list --count HEAD; cat file; ls; git branch | wc -l",
        );
        let mut warm = bed.runner("warm", "--drain-grace-sec 60");
        for _ in 0..2 {
            let session = bed.shell(&flags, &format!("{look}; echo edit > file"));
            assert_eq!(session.ok(), "3\nnewest\nbuilt\nfile\n2");
            bed.berth(&format!("session archive {}", session.session_id)).ok();
        }

        warm.signal(Signal::TERM);
        warm.wait();
        bed.variables.push(("CLAUDE_RUNNER_FETCH_DEPTH", "1".into()));
        let _cold = bed.runner("cold", "--capacity 2");
        assert_eq!(bed.shell(&flags, "git rev-list --count HEAD").ok(), "1");
        let here = Checkout::new(
            bed,
            "local",
            "git init -q; echo mine > file; git add .; git commit -qm one",
        );
        assert_eq!(
            Turn::parse(here.berth("run -e p --repo . --output-format json", &["cat file"])).ok(),
            "mine"
        );
    });
}

#[test]
fn no_process_outlives_its_session_or_a_killed_runner_and_none_gets_a_secret() {
    with_pool("--lease-period 12s", |bed| {
        let sleepers =
            |bed: &Bed| bed.processes().iter().filter(|line| line.starts_with("sleep")).count();
        let escape =
            "(setsid env -i sleep 1001 &>/dev/null &); (trap '' TERM; sleep 1002 &>/dev/null &)";
        let secret = bed.sh("cat p.secret").ok();
        let mut command = bed
            .command("self-hosted-runner --base-dir w --health-port 0 --drain-grace-sec 60", &[]);
        let mut runner = bed.daemon(
            "runner",
            command.env("SELF_HOSTED_RUNNER_ENVIRONMENT_SECRET", &secret).env("SITE", "own"),
        );
        let session = bed.shell("-e p", &format!("{escape}; env"));
        assert!(
            session.ok().contains("SITE=own")
                && !session.ok().contains(&secret)
                && !session.ok().contains(&bed.api().1)
        );
        eventually("the sleepers", || (sleepers(bed) == 2).then_some(()));
        bed.suspend(&session.session_id);
        assert_eq!(sleepers(bed), 0);

        bed.send(&session, &format!("{escape}; echo kept > file")).ok();
        runner.signal(Signal::KILL);
        runner.wait();
        eventually("only the server to be left", || (bed.processes().len() == 1).then_some(()));
        let _again = bed.daemon("again", &command);
        assert_eq!(bed.send(&session, "cat file").ok(), "kept");
    });
}
