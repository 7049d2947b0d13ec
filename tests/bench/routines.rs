//! Many routines that are due at once.

use std::time::{Duration, Instant};

use berth_protocol::Secret;
use berth_protocol::client::Client;
use berth_protocol::environment::AgentKind;
use berth_protocol::routine::{Declarations, RoutineSpec};
use berth_protocol::session::NewSession;
use futures_util::{StreamExt, stream};
use jiff::Timestamp;

use crate::bed::Bed;
use crate::compare;

const COUNT: usize = 1000;

/// No runner takes the sessions. Both sides have eight under way at a time.
pub(crate) fn due_together(bed: &mut Bed) {
    bed.serve("");
    let ((url, token), runtime) = (bed.api(), tokio::runtime::Runtime::new().unwrap());
    let (client, agent) = (&Client::new(&url, Secret::new(token)).unwrap(), Some(AgentKind::Shell));
    let newest = async || {
        client.sessions(false, false, 1).await.unwrap().pop().map(|session| session.session_id)
    };
    let scheduled = async || {
        let due = Timestamp::from_second(Timestamp::now().as_second() + 4).unwrap();
        let spec = |number| RoutineSpec {
            name: format!("r{number}"),
            prompt: "true".into(),
            agent,
            at: vec![due],
            allow_overlap: true,
            ..RoutineSpec::default()
        };
        client
            .apply_declarations(&Declarations {
                routines: (0..COUNT).map(spec).collect(),
                ..Default::default()
            })
            .await
            .unwrap();
        let mut last = newest().await;
        tokio::time::sleep(due.duration_since(Timestamp::now()).try_into().unwrap()).await;
        // The end is read from the sessions once they have stopped coming, so that looking costs
        // the server nothing.
        while {
            tokio::time::sleep(Duration::from_secs(1)).await;
            std::mem::replace(&mut last, newest().await) != last
        } {}
        let sessions = client.sessions(false, false, COUNT as u32).await.unwrap();
        assert!(sessions.iter().all(|session| session.created_at >= due));
        sessions
            .iter()
            .map(|session| session.created_at.duration_since(due).unsigned_abs())
            .max()
            .unwrap()
    };
    let posted = async || {
        let (started, request) =
            (Instant::now(), &NewSession { prompt: "true".into(), agent, ..Default::default() });
        stream::iter(0..COUNT)
            .for_each_concurrent(8, async |_| drop(client.create_session(request).await.unwrap()))
            .await;
        started.elapsed()
    };
    let sides: [(_, &dyn Fn() -> _); 2] = [
        ("from routines due in one second", &|| runtime.block_on(scheduled())),
        ("through the API", &|| runtime.block_on(posted())),
    ];
    compare("Queueing 1,000 sessions", 2.0, 5, sides);
}
