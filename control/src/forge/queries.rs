//! The kind of each git host, which is stored beside the user's token for it.

use berth_protocol::UserId;
use berth_protocol::forge::{Forge, Forges};

use super::Site;
use crate::infra::db::{Flag, FromRow, Parsed, Store};
use crate::infra::error::Result;

/// A host's kind, as it is stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct StoredForge {
    pub(super) forge: Forge,
    /// Whether the user named it. Otherwise it is detected again with each new token.
    pub(super) is_chosen: bool,
}

#[derive(FromRow)]
struct ForgeRow {
    service: String,
    forge: Option<Parsed<Forge>>,
    forge_is_chosen: Flag,
}

fn service(site: &Site) -> String {
    format!("git:{}:{}", site.host, site.port)
}

impl Store {
    /// The kinds of the hosts that the user has connected, and of those that have a GitHub App.
    pub(crate) async fn forges(&self, user: &UserId) -> Result<Forges> {
        // A user's own row comes last, and so wins.
        let query = sqlx::query_as::<_, ForgeRow>(
            "SELECT service, forge, forge_is_chosen FROM connections
             WHERE (holder = $1 AND forge IS NOT NULL)
             OR (holder = 'org' AND service LIKE 'github-app:%') ORDER BY holder = $1",
        );
        let mut forges = Forges::default();
        for row in query.bind(user.as_str()).fetch_all(&self.reader).await? {
            let site = Site::parse(row.service.split_once(':').unwrap_or_default().1)?;
            forges.insert(&site.host, site.port, row.forge.map_or(Forge::GitHub, |forge| forge.0));
        }
        Ok(forges)
    }

    pub(super) async fn stored_forge(
        &self,
        user: &UserId,
        site: &Site,
    ) -> Result<Option<StoredForge>> {
        let query = sqlx::query_as::<_, ForgeRow>(
            "SELECT service, forge, forge_is_chosen FROM connections
             WHERE holder = $1 AND service = $2",
        );
        let row =
            query.bind(user.as_str()).bind(service(site)).fetch_optional(&self.reader).await?;
        Ok(row.and_then(|row| {
            Some(StoredForge { forge: row.forge?.0, is_chosen: row.forge_is_chosen.0 })
        }))
    }

    /// Records the kind of a host at which the user has a token.
    pub(crate) async fn set_forge(
        &self,
        user: &UserId,
        site: &Site,
        stored: StoredForge,
    ) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        let query = sqlx::query(
            "UPDATE connections SET forge = $3, forge_is_chosen = $4
             WHERE holder = $1 AND service = $2",
        );
        let query = query.bind(user.as_str()).bind(service(site)).bind(stored.forge.as_str());
        query.bind(i64::from(stored.is_chosen)).execute(&mut *transaction).await?;
        self.commit_policy_change(transaction).await
    }
}

#[cfg(test)]
mod tests {
    use berth_protocol::Secret;
    use berth_protocol::account::GitLogin;

    use super::*;
    use crate::identity::Service;
    use crate::testing::{Site as Server, on_both_databases};

    on_both_databases!(a_kind_lasts_as_long_as_its_connection);

    async fn a_kind_lasts_as_long_as_its_connection(server: Server) {
        let (store, user) = (&server.store, &server.user.user_id);
        let site = Site::parse("git.test:3000").unwrap();
        let login = GitLogin { username: None, token: Secret::new("token") };
        let service = || Service::Git(&site.host, site.port);
        let kind = async || store.forges(user).await.unwrap().at(&site.host, site.port);
        store.put_login(user, service(), &login).await.unwrap();
        assert_eq!(kind().await, Forge::Plain);
        store.put_login(user, Service::GitHubApp(&site), &"an App").await.unwrap();
        assert_eq!(kind().await, Forge::GitHub);

        let chosen = StoredForge { forge: Forge::Gitea, is_chosen: true };
        store.set_forge(user, &site, chosen).await.unwrap();
        store.put_login(user, service(), &login).await.unwrap();
        assert_eq!(store.stored_forge(user, &site).await.unwrap(), Some(chosen));
        assert_eq!(kind().await, Forge::Gitea);
        store.remove_login(user, service()).await.unwrap();
        assert_eq!(store.stored_forge(user, &site).await.unwrap(), None);
    }
}
