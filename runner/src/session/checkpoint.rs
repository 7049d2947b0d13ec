//! Storing a session's files as a chain of layers above its image and its snapshot.

use std::time::Instant;

use berth_protocol::event::Event;
use berth_protocol::lease::Checkpoint;
use berth_protocol::{ErrorCode, Failure};
use tokio::sync::Mutex;

use super::Session;
use crate::backend::Capture;
use crate::error::Result;
use crate::machine::Machine;
use crate::retry::back_off;

/// A chain of this length is shortened without waiting for the session to be suspended.
pub(crate) const MAX_CHAIN_LENGTH: usize = 32;

/// Why a checkpoint is taken.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Trigger {
    /// This turn has ended. The session can be forked here.
    TurnEnd(u32),
    /// Background work has ended, or a slow push is about to begin.
    Interim,
    /// The machine is about to stop.
    Release,
}

pub(crate) struct Checkpointer<'a> {
    session: &'a Session<'a>,
    machine: &'a Machine,
    chain: Mutex<Chain>,
}

struct Chain {
    uploaded: Checkpoint,
    /// Captured and not yet uploaded.
    pending: Option<(Capture, Trigger)>,
    /// Whether the server refused the latest upload, and would refuse it again.
    is_refused: bool,
}

impl<'a> Checkpointer<'a> {
    pub(crate) fn new(session: &'a Session<'a>, machine: &'a Machine) -> Self {
        let chain = Chain { uploaded: machine.origin.clone(), pending: None, is_refused: false };
        Self { session, machine, chain: Mutex::new(chain) }
    }

    /// Tries once. Dropping the future stops the work. Neither that nor a failure loses anything,
    /// because the next call stores those changes too.
    pub(crate) async fn save(&self, trigger: Trigger) -> Result<()> {
        let started_at = Instant::now();
        let instance = &self.machine.instance;
        let mut chain = self.chain.lock().await;
        // A retry sends the same layer, which spares the sandbox another pause. For a new trigger
        // the files are packed again, because a turn may have removed what the server
        // refused.
        chain.pending.take_if(|(_, earlier)| *earlier != trigger || trigger == Trigger::Interim);
        chain.is_refused = false;
        let mut bytes = self.upload_pending(&mut chain).await?;

        let is_chain_full = chain.uploaded.layers.len() >= MAX_CHAIN_LENGTH;
        chain.pending = Some((instance.checkpoint(is_chain_full).await?, trigger));
        bytes += self.upload_pending(&mut chain).await?;
        if let Err(error) =
            instance.compact(self.session, &mut chain.uploaded.layers, trigger).await
        {
            tracing::warn!(%error, "cannot squash a checkpoint");
        }

        let turn = if let Trigger::TurnEnd(turn) = trigger { Some(turn) } else { None };
        let reporter = self.session.reporter;
        reporter.checkpoint(turn, chain.uploaded.clone()).await;
        let ms = started_at.elapsed().as_millis() as u64;
        reporter.send(Event::Checkpointed { bytes, ms }).await;
        Ok(())
    }

    /// Whether saving the same files again would fail as the latest save did.
    pub(crate) async fn is_refused(&self) -> bool {
        self.chain.lock().await.is_refused
    }

    /// For a machine that cannot be kept. A failed upload is retried for a while, because the
    /// server may be restarting too.
    pub(crate) async fn save_final(&self) -> Result<()> {
        let deadline = Instant::now() + self.session.runner.config.final_upload_timeout();
        let mut back_off = back_off();
        loop {
            let outcome = self.save(Trigger::Release).await;
            if self.chain.lock().await.pending.is_none() || Instant::now() >= deadline {
                return outcome;
            }
            back_off.pause().await;
        }
    }

    /// Returns how many bytes that added.
    async fn upload_pending(&self, chain: &mut Chain) -> Result<u64> {
        let pending = chain.pending.as_ref();
        if let Some(packed) = pending.and_then(|(capture, _)| capture.checkpoint.layer.as_ref()) {
            if packed.is_consumed() {
                chain.pending = None;
                return Ok(0);
            }
            match self.session.upload(packed).await? {
                // The next save packs the files again, so removing a large one helps.
                Err(error) if error.is_refusal() => {
                    chain.pending = None;
                    chain.is_refused = true;
                    return Err(error.into());
                }
                sent => sent?,
            }
        }
        // Nothing is awaited from here on, so the chain and the machine agree on what is stored.
        let Some((Capture { checkpoint, is_whole }, _)) = chain.pending.take() else {
            return Ok(0);
        };
        let layer = checkpoint.layer.as_ref().map(|packed| packed.layer);
        if is_whole {
            chain.uploaded.layers.clear();
        }
        chain.uploaded.layers.extend(layer);
        checkpoint.mark_stored();
        Ok(layer.map_or(0, |layer| layer.bytes))
    }
}

/// The event for a checkpoint that failed. `consequence` says what happens to the files.
pub(crate) fn failure_event(cause: &str, consequence: &str) -> Event {
    let message = format!("The session's files could not be stored: {cause}. {consequence}.");
    Event::CheckpointFailed(Failure::new(ErrorCode::CheckpointFailed, message))
}
