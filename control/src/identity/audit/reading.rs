//! Reads a page of the audit log.
//!
//! Sentences are made here and never stored, so the entries of every release have them.

use berth_protocol::team::{AuditEntry, AuditFilter};

use super::sentence::sentence;
use crate::Control;
use crate::identity::queries::audit::AuditRange;
use crate::infra::error::Result;

const PAGE: usize = 1000;
const LATEST_PAGE: usize = 100;

fn has_words(entry: &AuditEntry, words: &[&str]) -> bool {
    let AuditEntry { summary, action, path, via, detail, .. } = entry;
    let text = format!("{summary} {action} {path} {via} {detail}").to_lowercase();
    words.iter().all(|word| text.contains(word))
}

impl Control {
    /// A page is full unless it is the last, however few entries match.
    pub(crate) async fn read_audit(&self, filter: &AuditFilter) -> Result<Vec<AuditEntry>> {
        let user = match &filter.user {
            Some(name) => Some(self.require_user(name).await?.user_id),
            None => None,
        };
        let mut range = AuditRange {
            since: filter.since.unwrap_or_default(),
            after: filter.after.clone().unwrap_or_default(),
            before: filter.before.clone(),
            user,
            newest_first: filter.latest,
        };
        let search = filter.search.as_deref().unwrap_or_default().to_lowercase();
        let words: Vec<_> = search.split_whitespace().collect();
        let wanted = if filter.latest { LATEST_PAGE } else { PAGE };
        let step = if words.is_empty() && !filter.failed { wanted } else { PAGE };
        let mut page = Vec::new();
        while page.len() < wanted {
            let entries = self.store.audit(&range, step).await?;
            let Some(last) = entries.last().map(|entry| entry.id.clone()) else { break };
            if filter.latest {
                range.before = Some(last);
            } else {
                range.after = last;
            }
            let matching = entries
                .into_iter()
                .filter(|entry| !filter.failed || entry.status.is_some_and(|status| status >= 400))
                .map(|entry| AuditEntry { summary: sentence(&entry), ..entry })
                .filter(|entry| words.is_empty() || has_words(entry, &words));
            page.extend(matching.take(wanted - page.len()));
        }
        Ok(page)
    }
}
