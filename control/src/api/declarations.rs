//! Environments and routines, declared together.

use berth_protocol::account::User;
use berth_protocol::environment::{Applied, Change};
use berth_protocol::routine::Declarations;
use utoipa_axum::routes;

use super::extract::{Caller, Json};
use super::{App, Routes};
use crate::Control;
use crate::error::{ControlError, Result};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(declare))
}

fn change<T: PartialEq>(old: Option<T>, new: T) -> Change {
    old.map_or(Change::Created, |old| if old == new { Change::Unchanged } else { Change::Updated })
}

fn require_distinct<'a>(what: &str, names: impl Iterator<Item = &'a String>) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    let repeated = names.into_iter().find(|name| !seen.insert(name.to_lowercase()));
    repeated.map_or(Ok(()), |name| Err(ControlError::invalid(format!("the {what} {name} is declared twice"))))
}

impl Control {
    pub(super) async fn declare(&self, user: &User, declared: Declarations) -> Result<Vec<Applied>> {
        require_distinct("environment", declared.environments.iter().map(|spec| &spec.name))?;
        require_distinct("routine", declared.routines.iter().map(|spec| &spec.name))?;
        let (mut environments, mut routines, mut applied) = (Vec::new(), Vec::new(), Vec::new());
        for spec in declared.environments {
            let name = spec.name.clone();
            // A private declaration never replaces someone else's shared environment.
            let old = self.store.find_environment(&user.user_id, &name).await?;
            let old = old.filter(|old| !old.archived && (old.owner == user.user_id || spec.shared));
            let record = self
                .revised(user, old.clone(), spec)
                .await
                .map_err(|error| error.about(format!("environment {name}")))?;
            let change = change(old.as_ref().map(|old| &old.spec), &record.spec);
            applied.push(Applied { id: record.id.to_string(), name, change });
            environments.extend((change != Change::Unchanged).then_some(record));
        }
        for spec in declared.routines {
            let name = spec.name.clone();
            let old = self.store.find_routine(&user.user_id, &name).await?;
            let record = self.revised_routine(user, old.clone(), spec, &environments).await;
            let record = record.map_err(|error| error.about(format!("routine {name}")))?;
            let change = change(
                old.as_ref().map(|old| (&old.spec, &old.environment_id)),
                (&record.spec, &record.environment_id),
            );
            applied.push(Applied { id: record.id.to_string(), name, change });
            routines.extend((change != Change::Unchanged).then_some(record));
        }
        let audited =
            environments.iter().map(super::environments::audited).chain(routines.iter().map(super::routines::audited));
        crate::audit::note(audited.collect::<Vec<_>>());
        self.store.save_declared(&environments, &routines).await.map(|()| applied)
    }
}

/// Creates or replaces each of these by name: all of them, or none. Others are left alone.
#[utoipa::path(put, path = "/v1/declarations", responses((status = OK, body = Vec<Applied>)))]
async fn declare(control: App, Caller(user): Caller, Json(declared): Json<Declarations>) -> Result<Json<Vec<Applied>>> {
    control.declare(&user, declared).await.map(Json)
}
