//! The access rules: who may do what with each kind of resource.

use berth_protocol::account::{Role, User};
use berth_protocol::{ErrorCode, UserId};

use crate::infra::error::{ControlError, Result};

/// What a user wants to do with a resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// See the resource, or start a session from it.
    Use,
    /// Change the resource, act as its owner, or take files from it.
    Change,
}

/// A resource, with the facts that decide who may use it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Resource<'a> {
    Session {
        owner: &'a UserId,
        shared: bool,
    },
    Environment {
        owner: &'a UserId,
        shared: bool,
    },
    Routine {
        owner: &'a UserId,
    },
    /// What all users have used.
    Usage,
    Images,
    Agents,
    TeamProfile,
    Users,
    OrgModelKey,
    /// Prices, and the host's AWS role, which the operator pays for.
    ModelCosts,
    GitHubApps,
    Pools,
    Team,
}

/// Fails unless the user may do `action` with `resource`.
///
/// Another user's private resource is reported as missing, so that the error does not reveal that
/// it exists.
pub(crate) fn check(user: &User, action: Action, resource: Resource) -> Result<()> {
    let only_owners = |what: &str| match user.role {
        Role::Owner => Ok(()),
        Role::Member => Err(ControlError::new(
            ErrorCode::OwnerRoleRequired,
            format!("only a user with the role owner can {what}"),
        )),
    };
    match (resource, action) {
        (Resource::Session { owner, .. } | Resource::Environment { owner, shared: false }, _)
            if *owner == user.user_id =>
        {
            Ok(())
        }
        (Resource::Routine { owner }, _) if *owner == user.user_id => Ok(()),
        (Resource::Routine { .. }, _) => {
            Err(ControlError::new(ErrorCode::RoutineNotFound, "there is no such routine"))
        }
        (Resource::Usage, _) => only_owners("see what others have used"),
        (Resource::Session { shared: true, .. } | Resource::Team, Action::Use) => Ok(()),
        (Resource::Session { shared: true, .. }, Action::Change) => Err(ControlError::new(
            ErrorCode::SessionReadOnly,
            "the session is shared read-only. Only its owner can do that",
        )),
        (Resource::Team, Action::Change) => {
            only_owners("change the team's settings, or read its audit log")
        }
        (Resource::Session { .. }, _) => Err(no_such_session()),
        (Resource::Environment { shared: false, .. }, _) => {
            Err(ControlError::new(ErrorCode::EnvironmentNotFound, "there is no such environment"))
        }
        (
            Resource::Environment { shared: true, .. }
            | Resource::Images
            | Resource::Agents
            | Resource::TeamProfile
            | Resource::OrgModelKey
            | Resource::ModelCosts
            | Resource::GitHubApps
            | Resource::Pools,
            Action::Use,
        ) => Ok(()),
        (Resource::Environment { shared: true, .. }, Action::Change) => {
            only_owners("create or change a shared environment")
        }
        (Resource::Images, Action::Change) => only_owners("import, build or probe an image"),
        (Resource::Agents, Action::Change) => only_owners("add, install or remove an agent"),
        (Resource::ModelCosts, Action::Change) => {
            only_owners("set what a model costs, or use the host's AWS role")
        }
        (Resource::TeamProfile, Action::Change) => only_owners("change the team's profile"),
        (Resource::OrgModelKey, Action::Change) => only_owners("set the model key for everyone"),
        (Resource::GitHubApps, Action::Change) => only_owners("make or remove a GitHub App"),
        (Resource::Pools, Action::Change) => only_owners("manage or inspect pools"),
        (Resource::Users, _) => only_owners("list or manage users"),
    }
}

/// The error for a session that does not exist, or that the caller may not see.
pub(crate) fn no_such_session() -> ControlError {
    ControlError::new(
        ErrorCode::SessionNotFound,
        "there is no such session. See yours with: berth session list",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn privacy_holds_against_both_roles_and_sharing_is_read_only_for_members() {
        let other = &UserId::generate();
        let outcomes = |role| {
            let user = User {
                git_identity: None,
                user_id: UserId::generate(),
                email: "a@b.test".into(),
                role,
                disabled: false,
                limits: Default::default(),
                created_at: jiff::Timestamp::UNIX_EPOCH,
            };
            [
                (Action::Change, Resource::Session { owner: &user.user_id, shared: false }),
                (Action::Use, Resource::Session { owner: other, shared: false }),
                (Action::Use, Resource::Environment { owner: other, shared: false }),
                (Action::Use, Resource::Environment { owner: other, shared: true }),
                (Action::Change, Resource::Environment { owner: other, shared: true }),
                (Action::Change, Resource::Images),
            ]
            .map(|(action, resource)| {
                check(&user, action, resource).err().map(|error| error.kind())
            })
        };
        let (hidden, refused) = (
            Some(berth_protocol::ErrorKind::NotFound),
            Some(berth_protocol::ErrorKind::Permission),
        );
        assert_eq!(outcomes(Role::Member), [None, hidden, hidden, None, refused, refused]);
        assert_eq!(outcomes(Role::Owner), [None, hidden, hidden, None, None, None]);
    }
}
