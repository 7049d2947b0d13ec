//! Claims, pins and the scope of stored copies, on both databases.

use berth_protocol::PoolId;
use berth_protocol::agent::{
    AgentGrant, AgentInstall, AgentOutcome, AgentQuery, AgentState, Architecture,
};
use berth_protocol::environment::AgentKind;

use crate::infra::blobs::Referrer;
use crate::scheduling::Runner;
use crate::sessions::plan;
use crate::testing::*;

on_both_databases!(
    one_session_installs_and_its_copy_serves_only_its_architecture,
    a_version_is_pinned_only_once_it_is_installed,
    a_copy_from_a_runner_with_a_secret_serves_only_its_pool,
);

const AGENT: AgentKind = AgentKind::Codex;

fn layer(text: &str) -> Layer {
    Layer { digest: Digest::of(text), bytes: 1 }
}

/// Leases a session that runs the agent or, given a version, installs that.
async fn lease(site: &Site, version: Option<&str>) -> Lease {
    let install = AgentInstall { version: version.map(String::from), ..Default::default() };
    let mut plan = plan::for_agent(&site.user, site.store.agent(AGENT).await.unwrap(), install);
    plan.agent_install.take_if(|_| version.is_none());
    let owner = site.user.user_id.clone();
    let environment = site.store.default_environment(&owner).await.unwrap().id;
    let session = SessionRecord::new(SessionId::generate(), owner, environment, "t".into(), plan);
    site.store.create_session(session, None, None, None).await.unwrap();
    site.claim().await.unwrap()
}

async fn ask(site: &Site, lease: &Lease, architecture: Architecture) -> AgentGrant {
    let plan = site.store.session(&lease.session_id).await.unwrap().plan;
    let query = AgentQuery { architecture, claim: true, wait: false };
    site.store.grant_agent(&site.runner, lease, &plan, query).await.unwrap()
}

async fn finish(site: &Site, runner: &Runner, lease: &Lease, version: &str, layer: Option<Layer>) {
    let digests = Vec::from_iter(layer.map(|layer| layer.digest));
    site.store.reference_blobs(Referrer::Session(&lease.session_id), &digests, true).await.unwrap();
    let outcome = AgentOutcome { version: version.into(), architecture: Architecture::X86, layer };
    site.store.finish_agent(runner, lease, &outcome).await.unwrap();
}

async fn one_session_installs_and_its_copy_serves_only_its_architecture(site: Site) {
    let (first, second) = (lease(&site, None).await, lease(&site, None).await);
    let AgentGrant { version, state, .. } = ask(&site, &first, Architecture::X86).await;
    assert!(matches!(state, AgentState::Install { fallback: None, .. }));
    assert!(matches!(ask(&site, &second, Architecture::X86).await.state, AgentState::Missing));
    finish(&site, &site.runner, &second, &version, Some(layer("unclaimed"))).await;
    assert!(site.store.agent(AGENT).await.unwrap().installs.is_empty());

    // A failure hands the claim on.
    finish(&site, &site.runner, &first, &version, None).await;
    assert!(matches!(
        ask(&site, &second, Architecture::X86).await.state,
        AgentState::Install { .. }
    ));
    finish(&site, &site.runner, &second, &version, Some(layer("codex"))).await;
    let state = ask(&site, &first, Architecture::X86).await.state;
    assert!(matches!(state, AgentState::Ready { layer: found } if found == layer("codex")));
    let state = ask(&site, &first, Architecture::Arm).await.state;
    assert!(matches!(state, AgentState::Install { fallback: None, .. }));

    for lease in [first, second] {
        site.store.delete_session(&lease.session_id).await.unwrap();
    }
    assert_eq!(site.collect().await, [layer("unclaimed").digest]);
    site.store.remove_agent(AGENT).await.unwrap();
    assert_eq!(site.collect().await, [layer("codex").digest]);
}

async fn a_version_is_pinned_only_once_it_is_installed(site: Site) {
    let state = async || {
        let agent = site.store.agent(AGENT).await.unwrap();
        (agent.pinned, agent.version == agent.tested_version, agent.installs.len())
    };
    let installer = lease(&site, Some("9.9.9")).await;
    assert_eq!(ask(&site, &installer, Architecture::X86).await.version, "9.9.9");
    finish(&site, &site.runner, &installer, "9.9.9", None).await;
    assert_eq!(state().await, (false, true, 0));
    ask(&site, &installer, Architecture::X86).await;
    finish(&site, &site.runner, &installer, "9.9.9", Some(layer("pinned"))).await;
    assert_eq!(state().await, (true, false, 1));
    let session = lease(&site, None).await;
    assert_eq!(ask(&site, &session, Architecture::X86).await.version, "9.9.9");

    // As after an upgrade of berth, the stored copy is no longer of the version that is wanted.
    sqlx::query("DELETE FROM agents").execute(&site.store.writer).await.unwrap();
    let AgentGrant { version, state: granted, .. } = ask(&site, &session, Architecture::X86).await;
    assert!(
        matches!(granted, AgentState::Install { fallback: Some(old), .. } if old.version == "9.9.9")
    );
    finish(&site, &site.runner, &session, &version, Some(layer("tested"))).await;
    assert_eq!(state().await, (false, true, 1));
}

async fn a_copy_from_a_runner_with_a_secret_serves_only_its_pool(site: Site) {
    let mut remote = site.runner.clone();
    remote.is_local = false;
    let session = lease(&site, None).await;
    let version = ask(&site, &session, Architecture::X86).await.version;
    finish(&site, &remote, &session, &version, Some(layer("theirs"))).await;
    for (pool, may_use) in [(remote.pool.clone(), true), (PoolId::generate(), false)] {
        let found = site.store.is_agent_layer(AGENT, &pool, layer("theirs").digest).await;
        assert_eq!(found.unwrap(), may_use);
    }
}
