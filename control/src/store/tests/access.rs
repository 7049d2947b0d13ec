use berth_protocol::PoolId;
use berth_protocol::account::TokenKind;
use berth_protocol::image::{DEFAULT_IMAGE, ImageContent};
use berth_protocol::lease::Registration;

use super::*;

impl Site {
    async fn token_made_with(&self, maker: &Secret, kind: TokenKind) -> Result<Secret> {
        let login = self.store.login(maker).await?.unwrap();
        let made = self
            .store
            .add_token(&login.user.user_id, ("made", kind), login.term_of_new(None), None)
            .await?;
        Ok(made.token.unwrap())
    }

    async fn revoke(&self, caller: &Secret, token: &Secret, keep_dependents: bool) -> usize {
        let (caller, token) =
            (self.store.login(caller).await.unwrap(), self.store.login(token).await.unwrap());
        self.store
            .revoke_token(&caller.unwrap(), &token.unwrap().token.token_id, keep_dependents)
            .await
            .unwrap()
            .len()
    }

    async fn working(&self, tokens: &[&Secret]) -> Vec<bool> {
        join_all(tokens.iter().map(async |token| self.store.login(token).await.unwrap().is_some()))
            .await
    }
}

pub(super) async fn revoking_a_token_revokes_what_was_made_with_it(site: Site) {
    let (store, first) = (&site.store, &site.token);
    let make = async |maker: &Secret| site.token_made_with(maker, TokenKind::Api).await.unwrap();
    let (leaked, sibling) = (make(first).await, make(first).await);
    let child = make(&leaked).await;
    let (grandchild, stale) = (make(&child).await, store.login(&child).await.unwrap().unwrap());
    let link = site.token_made_with(&grandchild, TokenKind::Link).await.unwrap();
    let pool = store.pool("default").await.unwrap();
    let secret = store.add_pool_secret(pool, &stale).await.unwrap().pool_secret;

    assert_eq!(site.revoke(&child, &child, true).await, 0);
    assert_eq!(site.working(&[&child, &grandchild]).await, [false, true]);
    let late = store
        .add_token(&site.user.user_id, ("late", TokenKind::Api), stale.term_of_new(None), None)
        .await;
    assert_eq!(late.unwrap_err().kind(), ErrorKind::Authentication);

    assert_eq!(site.revoke(first, &leaked, false).await, 3, "the gap in the chain hides nothing");
    assert_eq!(
        site.working(&[first, &sibling, &leaked, &grandchild, &link]).await,
        [true, true, false, false, false]
    );
    assert!(store.admit_secret(&secret).await.unwrap().is_none());

    // Rotation, more often than a chain may be long.
    let mut current = sibling;
    for _ in 0..40 {
        let (next, other) = (make(&current).await, make(&current).await);
        assert_eq!(site.revoke(&next, &current, false).await, 1);
        assert_eq!(site.working(&[&current, &next, &other]).await, [false, true, false]);
        current = next;
    }

    let files = ["a", "b", "c"].map(|letter| Secret::new(letter.repeat(32)));
    store.set_owner_token(&site.user.user_id, &files[0]).await.unwrap();
    let lost = make(&files[0]).await;
    store.set_owner_token(&site.user.user_id, &files[1]).await.unwrap();
    let kept = make(&files[1]).await;
    site.revoke(&files[1], &files[1], true).await;
    store.set_owner_token(&site.user.user_id, &files[2]).await.unwrap();
    assert_eq!(
        site.working(&[&files[0], &lost, &kept, &files[2]]).await,
        [false, false, true, true]
    );
}

pub(super) async fn a_pool_secret_ends_when_its_maker_is_no_longer_an_owner(site: Site) {
    let store = &site.store;
    for (email, role, disabled) in
        [("disabled@a.test", Role::Owner, true), ("demoted@a.test", Role::Member, false)]
    {
        let owner = store
            .login(&store.add_user(email, Role::Owner).await.unwrap().token)
            .await
            .unwrap()
            .unwrap();
        let secret = store
            .add_pool_secret(store.pool("default").await.unwrap(), &owner)
            .await
            .unwrap()
            .pool_secret;
        store.change_user(&owner.user.user_id, Some(Role::Owner), Some(false)).await.unwrap();
        assert!(store.admit_secret(&secret).await.unwrap().is_some());
        store.change_user(&owner.user.user_id, Some(role), Some(disabled)).await.unwrap();
        assert!(store.admit_secret(&secret).await.unwrap().is_none(), "{email}");
    }
}

pub(super) async fn an_image_that_a_pools_runner_built_serves_only_that_pool(site: Site) {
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
