//! What a self-hosted runner costs.

use std::io::Write;
use std::time::{Duration, Instant};

use berth_protocol::Secret;
use berth_protocol::client::Client;
use berth_protocol::lease::Registration;
use berth_protocol::pool::Isolation;
use berth_protocol::session::NewSession;

use crate::bed::Bed;
use crate::{compare, peak_mib};

/// A runner of the pool `p` that is only its client.
pub(crate) async fn register(bed: &Bed, key: &str) -> Client {
    let secret = Secret::new(std::fs::read_to_string(bed.scratch.join("p.secret")).unwrap());
    let (key, label) = (Secret::new(key), key.into());
    let registration = Registration {
        key,
        label,
        capacity: 1,
        isolation: Isolation::Process,
        locks: true,
        account: None,
    };
    let server = Client::new(&bed.api().0, secret).unwrap();
    server.with_token(server.register(&registration).await.unwrap().token)
}

/// The peer's round trip is to a server that does nothing, and its commit is one page written over
/// another and flushed.
pub(crate) fn claim(bed: &mut Bed) {
    bed.serve("");
    bed.pool("p", "");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (runner, user) = (
        runtime.block_on(register(bed, "key")),
        Client::new(&bed.api().0, Secret::new(bed.api().1)).unwrap(),
    );
    let request =
        NewSession { prompt: "true".into(), environment: Some("p".into()), ..Default::default() };
    let rest = || tokio::time::sleep(Duration::from_millis(10));
    let ours = |from_request: bool| {
        runtime.block_on(async {
            let claiming = async { (runner.claim().await.unwrap().unwrap(), Instant::now()).1 };
            let creating = async {
                rest().await;
                (Instant::now(), user.create_session(&request).await.unwrap(), Instant::now())
            };
            let (claimed, (asked, session, stored)) = tokio::join!(claiming, creating);
            user.delete_session(&session.session_id).await.unwrap();
            claimed - if from_request { asked } else { stored }
        })
    };
    let (http, file) =
        (reqwest::Client::new(), std::fs::File::create(bed.data_dir().join("peer")).unwrap());
    let theirs = || {
        runtime.block_on(async {
            rest().await;
            let started = Instant::now();
            http.get("http://a.test/").send().await.unwrap().bytes().await.unwrap();
            std::io::Seek::rewind(&mut &file)
                .and_then(|()| (&file).write_all(&[1; 4096]))
                .and_then(|()| file.sync_all())
                .unwrap();
            started.elapsed()
        })
    };
    let peer = "a round trip and a commit";
    compare(
        "A waiting runner's claim",
        5.0,
        300,
        [("from the session's acknowledgement", &|| ours(false)), (peer, &theirs)],
    );
    compare(
        "The same, with the session's creation",
        5.0,
        300,
        [("from the request", &|| ours(true)), (peer, &theirs)],
    );
}

pub(crate) fn idle(bed: &mut Bed) {
    bed.serve("");
    bed.pool("p", "");
    let runner = bed.runner("runner", "--health-port 9100");
    std::thread::sleep(Duration::from_secs(30));
    bed.health(9100);
    println!(
        "A runner that has waited for 30 seconds has a peak of {:.1} MiB resident (target: under \
         20)\n",
        peak_mib(&runner.process)
    );
}
