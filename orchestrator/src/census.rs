//! The reconciler: it tells the control plane which machines there are, and removes those that it
//! calls orphans.

use std::collections::HashMap;
use std::convert::Infallible;
use std::error::Error;
use std::time::{Duration, Instant};

use berth_protocol::client::Client;
use berth_protocol::error_chain;
use berth_protocol::pool::{Census, MachineState};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::Fleet;

const MIN_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(60);

/// A machine whose runner has just left is about to end by itself, and then says why.
const LAST_WORD_TIME: Duration = Duration::from_secs(10);

pub(crate) async fn reconcile(client: &Client, fleet: &Fleet) -> Infallible {
    let news = Notify::new();
    let passes = async {
        let mut condemned = HashMap::new();
        loop {
            let outcome = timeout(PATIENCE, pass(client, fleet, &mut condemned)).await;
            if let Err(error) = outcome.map_err(Into::into).flatten() {
                tracing::warn!(
                    "cannot take a census of the pool's machines: {}",
                    error_chain(&*error)
                );
            }
            sleep(MIN_PAUSE).await;
            let _ = timeout(MAX_PAUSE - MIN_PAUSE, news.notified()).await;
        }
    };
    tokio::select! { never = passes => never, never = fleet.watch(|| news.notify_one()) => never }
}

/// `condemned` has the time at which each orphan was first named.
async fn pass(
    client: &Client,
    fleet: &Fleet,
    condemned: &mut HashMap<String, Instant>,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    let began = Instant::now();
    let census =
        Census { machines: fleet.list().await?, age_ms: began.elapsed().as_millis() as u32 };
    tracing::debug!("The census: {:?}", census.machines);
    let orphans = client.report_census(&census).await?.order_ids;
    condemned.retain(|order, _| orphans.contains(order));
    for machine in census.machines.iter().filter(|machine| orphans.contains(&machine.order_id)) {
        let (order, since) =
            (&machine.order_id, *condemned.entry(machine.order_id.clone()).or_insert(began));
        if machine.state != MachineState::Running || since.elapsed() >= LAST_WORD_TIME {
            tracing::debug!("Removing the machine of {order}");
            if let Err(error) = fleet.remove(order).await {
                tracing::warn!("cannot remove the machine of {order}: {error}");
            }
        }
    }
    Ok(())
}
