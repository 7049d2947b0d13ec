//! Reports a fleet's machines to the server, and removes those that the server names as orphans.

use std::collections::HashMap;
use std::convert::Infallible;
use std::error::Error;
use std::time::{Duration, Instant};

use berth_protocol::client::Client;
use berth_protocol::error_chain;
use berth_protocol::pool::{Inventory, MachineState};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tracing::Instrument;

use crate::{Fleet, order};

const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(5);
const PASS_TIMEOUT: Duration = Duration::from_secs(60);

/// How long a running orphan is left alone. A machine whose runner has just left is about to stop
/// by itself, and its status then says why.
const EXIT_GRACE: Duration = Duration::from_secs(10);

/// Reconciles every few seconds, and sooner when the provider reports a change.
pub(crate) async fn run(client: &Client, fleet: &Fleet) -> Infallible {
    let changed = Notify::new();
    let passes = async {
        let mut orphaned_at = HashMap::new();
        loop {
            let result = timeout(PASS_TIMEOUT, reconcile(client, fleet, &mut orphaned_at)).await;
            if let Err(error) = result.map_err(Into::into).flatten() {
                tracing::warn!(
                    "cannot report the pool's machines to the server: {}",
                    error_chain(&*error)
                );
            }
            sleep(MIN_INTERVAL).await;
            let _ = timeout(MAX_INTERVAL - MIN_INTERVAL, changed.notified()).await;
        }
    };
    tokio::select! {
        never = passes => never,
        never = fleet.watch(|| changed.notify_one()) => never,
    }
}

/// One pass. `orphaned_at` has the time at which the server first named each orphan, by order id.
async fn reconcile(
    client: &Client,
    fleet: &Fleet,
    orphaned_at: &mut HashMap<String, Instant>,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    let started = Instant::now();
    let machines = fleet.list().await?;
    let inventory = Inventory { machines, age_ms: started.elapsed().as_millis() as u32 };
    tracing::debug!("The pool's machines: {:?}", inventory.machines);
    let orphans = client.report_inventory(&inventory).await?.order_ids;
    orphaned_at.retain(|order_id, _| orphans.contains(order_id));
    for machine in inventory.machines.iter().filter(|machine| orphans.contains(&machine.order_id)) {
        let order_id = &machine.order_id;
        let since = *orphaned_at.entry(order_id.clone()).or_insert(started);
        if should_remove(machine.state, since.elapsed()) {
            remove(fleet, order_id).instrument(order::span(order_id, None)).await;
        }
    }
    Ok(())
}

fn should_remove(state: MachineState, orphaned_for: Duration) -> bool {
    state != MachineState::Running || orphaned_for >= EXIT_GRACE
}

/// After a failure, the next pass tries again.
async fn remove(fleet: &Fleet, order_id: &str) {
    tracing::debug!("Removing the machine of {order_id}");
    if let Err(error) = fleet.remove(order_id).await {
        tracing::warn!("cannot remove the machine of {order_id}: {error}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_running_orphan_gets_time_to_exit() {
        assert!(!should_remove(MachineState::Running, EXIT_GRACE / 2));
        assert!(should_remove(MachineState::Running, EXIT_GRACE));
        assert!(should_remove(MachineState::Waiting, Duration::ZERO));
        assert!(should_remove(MachineState::Ended, Duration::ZERO));
    }
}
