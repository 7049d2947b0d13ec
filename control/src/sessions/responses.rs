//! How the API shows a session.

use berth_protocol::SessionId;
use berth_protocol::session::{Session, State};

use super::SessionRecord;
use crate::Control;

impl Control {
    /// The session's page in the console.
    pub(crate) fn session_url(&self, id: &SessionId) -> String {
        format!("{}/sessions/{id}", self.config.public_url.trim_end_matches('/'))
    }

    /// A stored session as the API returns it.
    pub(crate) fn present_session(&self, record: SessionRecord) -> Session {
        let pull_requests: Vec<_> = record.pull_requests().map(|(_, url)| url).collect();
        let usage = record.usage_at(jiff::Timestamp::now());
        let SessionRecord {
            id,
            owner,
            environment_id,
            title,
            plan,
            progress,
            last_event,
            created_at,
            shared,
            ..
        } = record;
        let queued_turns = progress.queued_turns().collect();
        let can_retry = progress.check_retry().is_ok();
        let default_mode = plan.agent.has_model().then(|| "default".to_owned());
        let connectors = plan.usable_connectors();
        Session {
            url: self.session_url(&id),
            session_id: id,
            state: progress.shown_state(),
            current_turn: progress.current_turn(),
            queued_turns,
            background_jobs: progress.has_jobs,
            becomes: progress.stopping.map(|stopping| stopping.becomes),
            checkpoint_error: progress.checkpoint_error,
            title,
            owner_id: owner,
            owner: plan.author_email,
            shared,
            environment_id,
            environment: plan.environment.name,
            agent: plan.agent,
            provider: plan.provider,
            model: plan.model,
            permission_mode: plan.permission_mode.or(default_mode),
            repositories: plan.repositories,
            git_ref: plan.git_ref,
            connectors,
            branch: plan.branch,
            upload: plan.upload,
            pull_request: pull_requests.first().cloned(),
            pull_requests,
            auto_fix: progress.auto_fix,
            routine_id: plan.routine,
            // Forks stored by 0.1.0 record only the session whose conversation they continue.
            forked_from: progress.forked_from.or(plan.conversation),
            budget: plan.budget,
            usage,
            steps: progress.steps,
            turns: progress.turns_sent,
            prompts: progress.prompts,
            suspended_because: progress.suspension.filter(|_| progress.state == State::Suspended),
            waiting: progress.waiting,
            code: progress.error.as_ref().map(|_| progress.error_code.unwrap_or_default()),
            error: progress.error,
            has_begun: progress.has_begun,
            matches: Vec::new(),
            can_retry,
            last_event,
            created_at,
        }
    }
}
