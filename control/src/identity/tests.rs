//! Tests of the queries in this folder, on SQLite and on PostgreSQL.

use berth_protocol::account::TokenKind;
use berth_protocol::credential::{Credential, CredentialWithSecret};

use super::queries::audit::AuditRange;
use super::queries::signing_keys::Purpose;
use crate::testing::*;

on_both_databases!(
    tokens_and_secrets_are_not_stored_in_the_clear,
    revoking_a_token_revokes_what_was_made_with_it,
    a_pool_secret_ends_when_its_maker_is_no_longer_an_owner,
    a_replaced_token_key_stays_for_a_while,
    the_audit_log_is_read_by_user_and_in_pages,
    ids_are_named_for_the_audit_log,
);

async fn tokens_and_secrets_are_not_stored_in_the_clear(site: Site) {
    let (store, owner) = (&site.store, &site.user.user_id);
    let environment = store.default_environment(owner).await.unwrap().id;
    let credential: Credential = serde_json::from_str(
        r#"{"name": "api", "hosts": ["a.test"], "kind": "header", "header": "x-key"}"#,
    )
    .unwrap();
    store
        .put_credential(
            &environment,
            owner,
            &CredentialWithSecret { credential, secret: Secret::new("hunter2") },
            false,
        )
        .await
        .unwrap();
    // The keys are stored as release 0.1.0 stored them.
    for (holder, key) in [("org", "hunter3"), (owner.as_str(), "hunter4")] {
        let login =
            serde_json::json!({"key": key, "bedrock": {"access_key_id": "A", "region": "r"}});
        let sealed = store.seal(&format!("{holder} model"), &login).await.unwrap();
        let query = sqlx::query(
            "INSERT INTO connections (holder, service, owner_id, sealed) VALUES ($1, 'model', $2, $3)",
        );
        query.bind(holder).bind(owner.as_str()).bind(sealed).execute(&store.writer).await.unwrap();
    }
    store.migrate_model_keys().await.unwrap();
    let model_key = async |user| {
        let login = store.logins(&user).await.unwrap().model_for_claude().cloned().unwrap();
        assert_eq!(login.provider().as_str(), "bedrock");
        login.key.unwrap()
    };

    let sql = "SELECT sealed FROM credentials UNION ALL SELECT sealed FROM connections UNION ALL \
               SELECT hash FROM tokens";
    let stored: Vec<String> = sqlx::query_scalar(sql).fetch_all(&store.reader).await.unwrap();
    assert!(
        stored.len() == 4
            && !stored.concat().contains("hunter")
            && !stored.concat().contains(site.token.expose())
    );
    assert_eq!(
        store.credentials_with_secrets(&environment).await.unwrap()[0].secret.expose(),
        "hunter2"
    );
    assert_eq!(model_key(owner.clone()).await.expose(), "hunter4");
    let member = store.add_user("member@a.test", Role::Member).await.unwrap().user_id;
    assert_eq!(model_key(member).await.expose(), "hunter3");

    sqlx::query("UPDATE credentials SET settings = REPLACE(settings, 'a.test', 'b.test')")
        .execute(&store.writer)
        .await
        .unwrap();
    assert!(store.credentials_with_secrets(&environment).await.is_err());
    assert_eq!(
        store.add_user("OWNER@a.test", Role::Member).await.unwrap_err().code,
        ErrorCode::NameTaken
    );
}

impl Site {
    async fn token_made_with(&self, maker: &Secret, kind: TokenKind) -> Result<Secret> {
        let login = self.store.login(maker).await?.unwrap();
        let made = self
            .store
            .add_token(&login.user.user_id, ("made", kind), login.terms_for_child(None), None)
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

async fn revoking_a_token_revokes_what_was_made_with_it(site: Site) {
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
        .add_token(&site.user.user_id, ("late", TokenKind::Api), stale.terms_for_child(None), None)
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

async fn a_pool_secret_ends_when_its_maker_is_no_longer_an_owner(site: Site) {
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

async fn a_replaced_token_key_stays_for_a_while(Site { store, .. }: Site) {
    let at = |hours| Timestamp::UNIX_EPOCH + SignedDuration::from_hours(hours);
    for (id, hours) in [("first", 1), ("second", 10), ("third", 20)] {
        store.add_signing_key(Purpose::Token, id, b"key", at(hours)).await.unwrap();
    }
    for (replaced_before, left) in [(5, 3), (15, 2), (999, 1)] {
        store.remove_token_keys(at(replaced_before)).await.unwrap();
        let keys = store.signing_keys(Purpose::Token).await.unwrap();
        assert_eq!((keys.len(), keys[0].id.as_str()), (left, "third"));
    }
}

async fn the_audit_log_is_read_by_user_and_in_pages(site: Site) {
    let store = &site.store;
    let users = [site.user.user_id.clone(), berth_protocol::UserId::generate()];
    for number in 0..6 {
        let entry = serde_json::json!({
            "id": format!("f{number}"), "time": jiff::Timestamp::now(), "user_id": users[number % 2],
            "user": "", "via": "", "action": "", "path": "", "detail": site.user,
        });
        store.put_audit(&serde_json::from_value(entry).unwrap()).await.unwrap();
    }
    let ids = async |before: Option<&str>, user: Option<usize>, newest_first| {
        let range = AuditRange {
            since: jiff::Timestamp::UNIX_EPOCH,
            after: String::new(),
            before: before.map(Into::into),
            user: user.map(|index| users[index].clone()),
            newest_first,
        };
        let entries = store.audit(&range, 2).await.unwrap();
        entries.into_iter().map(|entry| entry.id).collect::<Vec<_>>()
    };
    assert_eq!(ids(None, None, false).await, ["f0", "f1"]);
    assert_eq!(ids(None, None, true).await, ["f5", "f4"]);
    assert_eq!(ids(Some("f4"), None, true).await, ["f3", "f2"]);
    assert_eq!(ids(None, Some(0), true).await, ["f4", "f2"]);
}

async fn ids_are_named_for_the_audit_log(site: Site) {
    let (store, owner) = (&site.store, &site.user.user_id);
    let ids = vec![
        store.default_environment(owner).await.unwrap().id.to_string(),
        owner.to_string(),
        "ccpool_default".into(),
        store.tokens(owner).await.unwrap().remove(0).token_id,
        "trig_gone".into(),
        "web".into(),
    ];
    let names = store.names_of(owner, ids.clone()).await.unwrap();
    let found: Vec<_> = ids.iter().filter_map(|id| names.get(id).map(String::as_str)).collect();
    assert_eq!(found, ["Default", &site.user.email, "default", "first"]);
}
