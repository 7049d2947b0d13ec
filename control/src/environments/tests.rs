//! Tests of the queries in this folder, on SQLite and on PostgreSQL.

use berth_protocol::image::{DEFAULT_IMAGE, ImageBuild, ImageContent};
use berth_protocol::team::AuditEntry;

use berth_protocol::PoolId;
use berth_protocol::environment::EnvironmentSpec;
use berth_protocol::lease::{Registration, Snapshot, SnapshotGrant};

use super::EnvironmentRecord;
use crate::infra::blobs::Referrer;
use crate::testing::*;

on_both_databases!(
    environments_are_saved_together_and_found_by_their_users,
    concurrent_starts_share_one_build,
    the_least_recently_used_snapshots_go_first,
    an_image_that_a_pools_runner_built_serves_only_that_pool,
    an_outdated_default_image_is_rebuilt_once_and_kept_if_that_fails,
    an_owners_default_image_from_the_first_release_is_never_rebuilt,
);

async fn environments_are_saved_together_and_found_by_their_users(site: Site) {
    let (store, owner) = (&site.store, &site.user.user_id);
    let member = &store.add_user("member@a.test", Role::Member).await.unwrap().user_id;
    let new = |name: &str, shared| {
        EnvironmentRecord::new(
            owner,
            EnvironmentSpec { name: name.into(), shared, ..Default::default() },
        )
    };
    let find = async |user, name: &str| {
        store.find_environment(user, name).await.unwrap().map(|record| record.id)
    };

    assert_eq!(
        store
            .save_declared(&[new("web", false), new("DEFAULT", false)], &[])
            .await
            .unwrap_err()
            .code,
        ErrorCode::NameTaken
    );
    assert_eq!(find(owner, "web").await, None);

    let (private, shared) = (new("Web", false), new("team", true));
    store.save_declared(&[private.clone(), shared.clone()], &[]).await.unwrap();
    assert_eq!(find(owner, "wEB").await, Some(private.id.clone()));
    assert_eq!(find(member, private.id.as_str()).await, None);
    assert_eq!(find(member, "team").await, Some(shared.id.clone()));

    store.set_default_environment(member, &shared.id).await.unwrap();
    assert_eq!(store.default_environment(member).await.unwrap().id, shared.id);
    store.archive_environment(&shared.id).await.unwrap();
    assert_eq!(store.default_environment(member).await.unwrap().spec.name, "Default");
    assert!(
        !store.save_declared(&[EnvironmentRecord { version: 1, ..shared }], &[]).await.unwrap()
    );
    store.save_declared(&[new("team", true)], &[]).await.unwrap();
}

async fn concurrent_starts_share_one_build(site: Site) {
    let key = Digest::of("key");
    let snapshot = Snapshot {
        key,
        layer: Layer { digest: Digest::of("layer"), bytes: 1 },
        image: Some(Layer { digest: Digest::of("a dev container's image"), bytes: 2 }),
        key_files: Digest::of(""),
    };
    let grant = async |lease, outdated, now| {
        site.store.grant_snapshot(&site.runner, lease, key, outdated, now).await.unwrap()
    };
    let leases = [site.lease().await, site.lease().await, site.lease().await];
    let grants = join_all(leases.iter().map(|lease| grant(lease, None, Timestamp::now()))).await;
    let (builders, waiters): (Vec<_>, Vec<_>) = leases
        .iter()
        .zip(grants)
        .partition(|(_, grant)| matches!(grant, SnapshotGrant::Build { .. }));
    let ([(first, _)], [(second, _), (third, _)]) = (&builders[..], &waiters[..]) else {
        panic!("{builders:?}")
    };

    site.store.finish_snapshot(&site.runner, second, &snapshot, Timestamp::now()).await.unwrap();
    assert!(
        matches!(grant(second, None, Timestamp::now()).await, SnapshotGrant::Wait),
        "only the builder can store"
    );
    site.report(first, 0, &[Event::Failed(Failure::new(ErrorCode::RunnerFailed, "setup failed"))])
        .await
        .unwrap();
    assert!(matches!(grant(second, None, Timestamp::now()).await, SnapshotGrant::Build { .. }));
    site.store.finish_snapshot(&site.runner, second, &snapshot, Timestamp::now()).await.unwrap();

    let granted = grant(third, None, in_seconds(6 * 86400)).await;
    assert!(matches!(granted, SnapshotGrant::Ready { snapshot: found } if found == snapshot));
    assert!(matches!(grant(third, None, in_seconds(8 * 86400)).await, SnapshotGrant::Build { .. }));
    assert!(matches!(
        grant(third, Some(snapshot.layer.digest), Timestamp::now()).await,
        SnapshotGrant::Build { .. }
    ));
}

async fn the_least_recently_used_snapshots_go_first(site: Site) {
    let lease = site.lease().await;
    let grant = async |name: &str, seconds| {
        site.store
            .grant_snapshot(&site.runner, &lease, Digest::of(name), None, in_seconds(seconds))
            .await
            .unwrap()
    };
    for (name, seconds) in [("a", 1), ("b", 2), ("c", 3)] {
        let (digest, _) = (Digest::of(name), grant(name, seconds).await);
        site.store
            .reference_blobs(Referrer::Session(&lease.session_id), &[digest], true)
            .await
            .unwrap();
        let snapshot = Snapshot {
            key: digest,
            layer: Layer { digest, bytes: 10 },
            image: None,
            key_files: digest,
        };
        site.store
            .finish_snapshot(&site.runner, &lease, &snapshot, in_seconds(seconds))
            .await
            .unwrap();
    }
    grant("a", 4).await;
    site.store.delete_session(&lease.session_id).await.unwrap();
    site.store.expire_blobs(in_seconds(5), 25).await.unwrap();
    assert_eq!(site.collect().await, [Digest::of("b")]);
    site.store.expire_blobs(in_seconds(8 * 86_400), 25).await.unwrap();
    assert_eq!(site.collect().await.len(), 2);
}

async fn an_image_that_a_pools_runner_built_serves_only_that_pool(site: Site) {
    let (store, own, other, now) =
        (&site.store, PoolId::built_in(), PoolId::generate(), Timestamp::now());
    let (login, pool) =
        (store.login(&site.token).await.unwrap().unwrap(), store.pool("default").await.unwrap());
    let (isolation, secret) =
        (pool.isolation, store.add_pool_secret(pool, &login).await.unwrap().pool_secret);
    let registration = Registration {
        key: Secret::new("k"),
        label: "remote".into(),
        capacity: 2,
        isolation,
        locks: false,
        account: None,
    };
    let registered = store
        .register_runner(&store.admit_secret(&secret).await.unwrap().unwrap(), &registration, None)
        .await
        .unwrap();
    let runner = store.runner_by_token(&registered.token, now).await.unwrap().unwrap();
    let site = Site { runner, ..site };
    let (store, lease) = (&site.store, site.lease().await);
    let content = |text: &str| ImageContent {
        layers: vec![Layer { digest: Digest::of(text), bytes: 1 }],
        ..Default::default()
    };
    let seen =
        async |pool| store.image(DEFAULT_IMAGE, pool).await.unwrap().map(|image| image.content);

    assert!(store.claim_image(&site.runner, &lease, DEFAULT_IMAGE, true).await.unwrap());
    store.finish_image(&site.runner, &lease, &content("built")).await.unwrap();
    assert_eq!((seen(&own).await, seen(&other).await), (Some(content("built")), None));
    let needs_build = async |pool| store.image_needs_build(DEFAULT_IMAGE, pool, now).await.unwrap();
    assert_eq!((needs_build(&own).await, needs_build(&other).await), (false, true));

    store.put_image(&site.user.user_id, DEFAULT_IMAGE, &content("imported")).await.unwrap();
    assert_eq!(
        (seen(&own).await, seen(&other).await),
        (Some(content("imported")), Some(content("imported")))
    );

    // An owner asks for a probe, and the runner hands in other files.
    site.request_build(None).await;
    let probe = site.claim().await.unwrap();
    assert!(store.claim_image(&site.runner, &probe, DEFAULT_IMAGE, false).await.unwrap());
    store.finish_image(&site.runner, &probe, &content("forged")).await.unwrap();
    assert_eq!(
        (seen(&own).await, seen(&other).await),
        (Some(content("forged")), Some(content("imported")))
    );
}

fn two_layers(name: &str) -> ImageContent {
    let layers = ["base", name].map(|text| Layer { digest: Digest::of(text), bytes: 1 });
    ImageContent { layers: layers.into(), ..Default::default() }
}

impl Site {
    /// Leaves the image as release 0.1.0 would have, with no origin.
    async fn store_as_first_release(&self) {
        self.store.put_image(&self.user.user_id, DEFAULT_IMAGE, &two_layers("old")).await.unwrap();
        sqlx::query("DELETE FROM settings WHERE name = 'default_image'")
            .execute(&self.store.writer)
            .await
            .unwrap();
    }

    async fn audit_request(&self, path: &str, status: u16) {
        let entry = AuditEntry {
            id: uuid::Uuid::now_v7().to_string(),
            time: Timestamp::now(),
            user_id: self.user.user_id.clone(),
            user: self.user.email.clone(),
            via: String::new(),
            action: String::new(),
            path: path.into(),
            status: Some(status),
            detail: serde_json::Value::Null,
            summary: String::new(),
            changes: Vec::new(),
            names: Default::default(),
        };
        self.store.put_audit(&entry).await.unwrap();
    }

    pub(super) async fn request_build(&self, recipe: Option<&str>) -> SessionId {
        self.audit_request("/v1/images/default/build", 200).await;
        let (id, owner) = (SessionId::generate(), self.user.user_id.clone());
        let environment = self.store.default_environment(&owner).await.unwrap().id;
        let build = ImageBuild { from: None, recipe: recipe.map(Into::into) };
        let plan = crate::sessions::plan::for_image(&self.user, DEFAULT_IMAGE, build);
        let session = SessionRecord::new(id.clone(), owner, environment, "build".into(), plan);
        self.store.create_session(session, None, None, None).await.unwrap();
        id
    }

    async fn needs_build(&self, now: Timestamp) -> bool {
        self.store.image_needs_build(DEFAULT_IMAGE, &self.runner.pool, now).await.unwrap()
    }
}

async fn an_outdated_default_image_is_rebuilt_once_and_kept_if_that_fails(site: Site) {
    let (store, runner) = (&site.store, &site.runner);
    let claim = async |lease| store.claim_image(runner, lease, DEFAULT_IMAGE, true).await.unwrap();
    let (first, second) = (site.lease().await, site.lease().await);
    site.store_as_first_release().await;
    assert!(site.needs_build(Timestamp::now()).await);
    assert_eq!((claim(&first).await, claim(&second).await), (true, false));

    // A runner whose build failed hands back the old image.
    store.finish_image(runner, &first, &two_layers("old")).await.unwrap();
    assert_eq!(
        (site.needs_build(in_seconds(3600)).await, site.needs_build(in_seconds(86401)).await),
        (false, true)
    );

    site.store_as_first_release().await;
    assert!(claim(&second).await);
    store.finish_image(runner, &second, &two_layers("new")).await.unwrap();
    assert_eq!(
        store.image(DEFAULT_IMAGE, &runner.pool).await.unwrap().unwrap().content,
        two_layers("new")
    );
    assert!(!site.needs_build(in_seconds(86401)).await && !claim(&first).await);

    // An import during a rebuild wins.
    site.store_as_first_release().await;
    assert!(claim(&first).await);
    store.put_image(&site.user.user_id, DEFAULT_IMAGE, &two_layers("own")).await.unwrap();
    store.finish_image(runner, &first, &two_layers("new")).await.unwrap();
    assert_eq!(
        store.image(DEFAULT_IMAGE, &runner.pool).await.unwrap().unwrap().content,
        two_layers("own")
    );
}

async fn an_owners_default_image_from_the_first_release_is_never_rebuilt(site: Site) {
    let is_rebuilt = async || {
        site.store_as_first_release().await;
        site.needs_build(Timestamp::now()).await
    };
    site.audit_request("/v1/images/default", 403).await;
    site.audit_request("/v1/images/default-2", 200).await;
    site.request_build(None).await;
    assert!(is_rebuilt().await, "a refusal, another image and a probe change nothing");
    let build = site.request_build(Some("apt-get install cowsay")).await;
    assert!(!is_rebuilt().await, "it has an owner's recipe");
    site.store.delete_session(&build).await.unwrap();
    assert!(!is_rebuilt().await, "its recipe is unknown");

    sqlx::query("DELETE FROM audit").execute(&site.store.writer).await.unwrap();
    site.audit_request("/v1/images/Default", 200).await;
    assert!(!is_rebuilt().await, "it was imported");
}
