//! Tests of stored connectors and of refreshing their tokens, on both databases.

use std::sync::atomic::{AtomicUsize, Ordering};

use berth_protocol::RoutineId;
use berth_protocol::environment::EnvironmentSpec;
use berth_protocol::lease::{Foreign, Plan};

use super::oauth::{Grant, TokenError};
use super::queries::{ConnectorRecord, Endpoint};
use crate::testing::*;

on_both_databases!(
    many_requests_use_a_refresh_token_once,
    an_outage_keeps_the_grant_and_a_refusal_signs_the_user_out,
    a_refresh_does_not_overwrite_a_new_sign_in,
    a_connector_is_its_owners_alone_and_survives_a_new_sealing_key,
    code_from_a_fork_gets_no_connector_that_nobody_chose_for_it,
);

/// An endpoint whose token is due for renewal and expires in these many seconds.
fn endpoint(token: &str, renew_in: i64, expires_in: i64) -> Endpoint {
    let grant = Grant {
        client: super::oauth::tests::client(),
        refresh_token: Some(Secret::new("refresh")),
        renew_at: Some(in_seconds(renew_in)),
        expires_at: Some(in_seconds(expires_in)),
    };
    let url = Secret::new("https://b.test/mcp?key=1");
    Endpoint { url, token: Some(Secret::new(token)), header: None, grant: Some(grant) }
}

async fn put(site: &Site, endpoint: Endpoint) {
    let connector = ConnectorRecord::new(site.user.user_id.clone(), "c".into(), vec![], endpoint);
    site.store.put_connector(&connector, true).await.unwrap();
}

async fn token<F: Future<Output = Result<Endpoint, TokenError>>>(
    site: &Site,
    refused: Option<&str>,
    refresh: impl Fn(Endpoint) -> F,
) -> Result<String, ErrorCode> {
    let found =
        site.store.fresh_connector((&site.user.user_id, "c"), refused.map(Digest::of), refresh);
    Ok(found.await.map_err(|error| error.code)?.endpoint.token.unwrap().expose().into())
}

async fn many_requests_use_a_refresh_token_once(site: Site) {
    put(&site, endpoint("0", -20, -10)).await;
    let count = &AtomicUsize::new(0);
    let refresh = move |_| async move {
        let number = count.fetch_add(1, Ordering::Relaxed) + 1;
        tokio::task::yield_now().await;
        Ok(endpoint(&number.to_string(), 3000, 3600))
    };
    for (refused, expected) in [(None, "1"), (Some("0"), "1"), (Some("1"), "2")] {
        let tokens = join_all((0..10).map(|_| token(&site, refused, refresh))).await;
        assert_eq!(tokens, vec![Ok(expected.to_owned()); 10]);
    }
    assert_eq!(count.load(Ordering::Relaxed), 2);
}

async fn an_outage_keeps_the_grant_and_a_refusal_signs_the_user_out(site: Site) {
    let down = |_| async { Err(TokenError::Failed("down".into())) };
    let refusing = |_| async { Err(TokenError::Refused("no".into())) };
    let working = |_| async { Ok(endpoint("new", 3000, 3600)) };
    put(&site, endpoint("old", -10, 3600)).await;
    assert_eq!(token(&site, None, down).await.unwrap(), "old");
    assert_eq!(token(&site, Some("old"), down).await, Err(ErrorCode::ConnectorFailed));
    assert_eq!(token(&site, None, working).await.unwrap(), "new");

    assert_eq!(token(&site, Some("new"), refusing).await, Err(ErrorCode::ConnectorSignedOut));
    assert_eq!(token(&site, None, working).await, Err(ErrorCode::ConnectorSignedOut));
    put(&site, Endpoint { grant: None, ..endpoint("fixed", 0, 0) }).await;
    assert_eq!(token(&site, None, working).await.unwrap(), "fixed");
    assert_eq!(token(&site, Some("fixed"), working).await, Err(ErrorCode::ConnectorTokenRefused));
}

async fn a_refresh_does_not_overwrite_a_new_sign_in(site: Site) {
    let site = &site;
    put(site, endpoint("old", -20, -10)).await;
    // A replica that died while it refreshed holds nothing for long.
    let stored = site.store.connector(&site.user.user_id, "c").await.unwrap();
    assert!(site.store.lock_connector(&stored, in_seconds(-70), in_seconds(-10)).await.unwrap());
    let overtaken = move |_| async move {
        put(site, endpoint("signed in", 3000, 3600)).await;
        Err(TokenError::Refused("no".into()))
    };
    assert_eq!(token(site, None, overtaken).await, Err(ErrorCode::ConnectorSignedOut));
    assert_eq!(token(site, None, overtaken).await.unwrap(), "signed in");
}

async fn a_connector_is_its_owners_alone_and_survives_a_new_sealing_key(site: Site) {
    put(&site, endpoint("a", 3000, 3600)).await;
    site.store.rotate_sealing_key(true).await.unwrap();
    site.store.rotate_sealing_key(true).await.unwrap();
    let stored = site.store.connector(&site.user.user_id, "C").await.unwrap();
    assert_eq!(
        site.store.put_connector(&stored, false).await.unwrap_err().code,
        ErrorCode::NameTaken
    );
    assert_eq!(stored.present().url, "https://b.test/mcp");
    let token = site.store.add_user("other@a.test", Role::Member).await.unwrap().token;
    let other = site.store.login(&token).await.unwrap().unwrap().user;
    assert!(site.store.find_connector(&other.user_id, "c").await.unwrap().is_none());
}

async fn code_from_a_fork_gets_no_connector_that_nobody_chose_for_it(site: Site) {
    let environment = EnvironmentSpec { connectors: vec!["usual".into()], ..Default::default() };
    let plan = |git_ref: &str| {
        let request = NewSession {
            prompt: "review".into(),
            repositories: vec!["acme/app".parse().unwrap()],
            git_ref: Some(git_ref.into()),
            connectors: vec!["Chosen".into()],
            ..Default::default()
        };
        crate::sessions::plan::for_task(&SessionId::generate(), &site.user, &environment, &request)
            .unwrap()
    };
    assert_eq!(plan("main").usable_connectors(), ["chosen", "usual"]);
    assert_eq!(plan("refs/pull/7/head").usable_connectors(), ["chosen"]);
    let run = Plan { routine: Some(RoutineId::generate()), ..plan("refs/pull/7/head") };
    assert_eq!(run.usable_connectors(), ["chosen", "usual"]);
    let from_fork = Plan { foreign: Some(Foreign { private: false }), ..run };
    assert!(from_fork.usable_connectors().is_empty());
}
