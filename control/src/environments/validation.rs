//! Finding an environment that a user may use, and validating a change to one.

use berth_protocol::account::User;
use berth_protocol::environment::EnvironmentSpec;
use berth_protocol::image::DEFAULT_IMAGE;
use berth_protocol::{AtField, ErrorCode, PoolId};

use super::{EnvironmentRecord, ceilings};
use crate::Control;
use crate::identity::access::{Action, check};
use crate::infra::error::{ControlError, Result};
use crate::infra::http::updates::check_version;

impl Control {
    /// Finds an environment by name or id, and checks that the user may do `action` with it.
    pub(crate) async fn environment_for(
        &self,
        user: &User,
        action: Action,
        name: &str,
    ) -> Result<EnvironmentRecord> {
        let Some(record) = self.store.find_environment(&user.user_id, name).await? else {
            let message = format!(
                "there is no environment {name:?}. See yours with `berth env list`, or make one \
                 with `berth env create`"
            );
            return Err(ControlError::new(ErrorCode::EnvironmentNotFound, message));
        };
        check(user, action, record.resource())?;
        Ok(record)
    }

    /// Finds an environment that the user can start a new session in.
    pub(crate) async fn active_environment(
        &self,
        user: &User,
        name: &str,
    ) -> Result<EnvironmentRecord> {
        let record = self.environment_for(user, Action::Use, name).await?;
        if record.archived {
            let message = format!(
                "the environment {} is archived. Choose another from `berth env list`, or restore \
                 it with `berth env unarchive {}`",
                record.spec.name, record.id
            );
            return Err(ControlError::new(ErrorCode::EnvironmentArchived, message));
        }
        Ok(record)
    }

    /// Validates `spec` as a new environment or as a replacement for `old`, and returns the record
    /// to save.
    pub(super) async fn revise_environment(
        &self,
        user: &User,
        old: Option<EnvironmentRecord>,
        spec: EnvironmentSpec,
    ) -> Result<EnvironmentRecord> {
        let mut spec = spec.normalised()?;
        let given_version = spec.version.take();
        let mut has_credentials = false;
        if let Some(old) = &old {
            let subject = format!("the environment {}", old.spec.name);
            check_version(subject, given_version, old.version)?;
            has_credentials = !self.store.credentials(&old.id).await?.is_empty();
        }
        let pool = self.check_pool(&spec, has_credentials).await?.pool_id;
        spec.pool = (pool != PoolId::built_in()).then(|| pool.to_string());
        if let Some(old) = old.as_ref().filter(|old| old.spec.pool != spec.pool || !spec.shared) {
            self.refuse_pool_environment(old, "it must stay shared, and on that pool").await?;
        }
        if spec.image != DEFAULT_IMAGE {
            self.require_image(&spec.image, &pool).await.at("image")?;
        }
        if old.as_ref().is_none_or(|old| old.spec.agent != spec.agent) {
            self.store.require_agent(spec.agent).await.at("agent")?;
        }
        let before = old.as_ref().map(|old| old.spec.clone()).unwrap_or_default();
        let record = match old {
            Some(old) => {
                check(user, Action::Change, old.resource())?;
                EnvironmentRecord { spec, ..old }
            }
            None => EnvironmentRecord::new(&user.user_id, spec),
        };
        // Checked again with the new settings, because only an owner may share an environment.
        check(user, Action::Change, record.resource())?;
        ceilings::check(&record.spec, &before, &self.ceilings_of(&record).await?)?;
        Ok(record)
    }

    /// Fails if `record` is the environment that was created with a pool. `rule` says what that
    /// forbids.
    pub(super) async fn refuse_pool_environment(
        &self,
        record: &EnvironmentRecord,
        rule: &str,
    ) -> Result<()> {
        let pools = self.store.pools().await?;
        let Some(pool) = pools.iter().find(|pool| pool.environment_id.as_ref() == Some(&record.id))
        else {
            return Ok(());
        };
        let message =
            format!("{} is the pool {}'s own environment, so {rule}", record.spec.name, pool.name);
        Err(ControlError::new(ErrorCode::EnvironmentInUse, message))
    }
}
