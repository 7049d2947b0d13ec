//! Session tokens: what verifies them, and what they open.

use serde_json::{Value, json};

use crate::bed::{Bed, MODEL_KEY, Output, Turn, eventually, fixture, with_pool};

const PYJWT: &str = r#"import json, sys, jwt
keys, audience, token = sys.argv[1:]
key = jwt.PyJWKClient(keys).get_signing_key_from_jwt(token).key
print(json.dumps(jwt.decode(token, key, algorithms=["ES256"], issuer="ccr", audience=audience)))"#;

const JOSE: &str = r#"import {createRemoteJWKSet, jwtVerify} from "jose";
globalThis.crypto ??= (await import("node:crypto")).webcrypto;
const [keys, audience, token] = process.argv.slice(1);
const checked = await jwtVerify(token, createRemoteJWKSet(new URL(keys)), {algorithms: ["ES256"], issuer: "ccr", audience});
console.log(JSON.stringify(checked.payload));"#;

/// What each of the two libraries makes of a token.
fn verified(bed: &Bed, audience: &str, token: &str) -> [Output; 2] {
    let arguments = [
        &format!("{}/v1/code/.well-known/jwks.json", bed.api().0),
        audience,
        token.strip_prefix("sk-ant-cc-").unwrap(),
    ];
    let python = bed.program("python3").args(["-c", PYJWT]).args(arguments).spawn();
    let node = bed
        .program(fixture("node"))
        .args(["--input-type=module", "-e", JOSE])
        .args(arguments)
        .current_dir(fixture("jose"))
        .spawn();
    [python, node].map(|child| Output::wait(child.unwrap()))
}

fn token(bed: &Bed, session: &Turn) -> String {
    bed.send(session, "echo $CLAUDE_CODE_SESSION_ACCESS_TOKEN").ok().to_owned()
}

fn status(bed: &Bed, token: &str, request: &str) -> String {
    let (method, path) = request.split_once(' ').unwrap();
    bed.sh(&format!(
        "curl -so answer -w '%{{http_code}}' -H 'Authorization: Bearer {token}' -X {method} \
         $BERTH_URL{path}"
    ))
    .ok()
}

#[test]
fn a_token_verifies_with_pyjwt_and_jose_across_a_rotation() {
    with_pool("", |bed| {
        let pool = bed.json("pool show p")["pool"]["pool_id"].as_str().unwrap().to_owned();
        let _runner = bed.runner("runner", "--capacity 2");
        let session = bed.shell("-e p", "true");
        let (id, old) = (&session.session_id, token(bed, &session));
        bed.berth("pool rotate-token-key").ok();
        let new = token(bed, &bed.shell("-e p", "true"));
        assert_ne!(old.split('.').next(), new.split('.').next(), "they name different keys");
        assert!(verified(bed, &pool, &new).iter().all(|output| output.status == 0));
        assert!(
            verified(bed, "ccpool_other", &old)
                .iter()
                .all(|output| output.status != 0 && output.stderr.to_lowercase().contains("aud"))
        );

        let [claims, same] = verified(bed, &pool, &old).map(|output| output.json());
        let (owner, runner) = (
            &bed.json("user list")[0]["user_id"],
            bed.json("pool show p")["runners"][0]["runner_id"].clone(),
        );
        let user = format!("user:{}", owner.as_str().unwrap());
        let chain = json!({"sub": format!("ccr:runner:{}", runner.as_str().unwrap()), "act": {"sub": format!("ccr:pool:{pool}"), "act": {"sub": user}}});
        let expected = json!({"sub": format!("ccr:session:{id}"), "aud": ["anthropic-api", pool], "ccr:role": "session_worker",
            "ccr:session_id": id, "ccr:pool_id": pool, "ccr:account_id": owner, "account_email": "owner@localhost",
            "act": {"sub": user, "email": "owner@localhost", "act": chain}});
        expected
            .as_object()
            .unwrap()
            .iter()
            .for_each(|(name, value)| assert_eq!(claims[name], *value, "{name}"));
        assert!(
            ["jti", "ccr:org_id", "organization_uuid", "account_uuid"].iter().all(|name| claims
                [name]
                .as_str()
                .unwrap()
                .len()
                > 30)
        );
        assert!(
            (14_399..=14_400)
                .contains(&(claims["exp"].as_u64().unwrap() - claims["iat"].as_u64().unwrap()))
                && claims == same
        );
        assert!(
            bed.sh("curl -si $BERTH_URL/v1/code/.well-known/jwks.json")
                .ok()
                .contains("cache-control: public, max-age=300")
        );

        let decode = "self-hosted-runner decode-token";
        assert_eq!(bed.berth_with_input(decode, &format!("{old}\r\n")).json(), claims);
        let forged =
            format!("{}.{}", new.rsplit_once('.').unwrap().0, old.rsplit_once('.').unwrap().1);
        bed.berth(&format!("{decode} {forged}")).fails_with("not valid");
        assert_eq!(bed.berth(&format!("{decode} --no-verify {forged}")).json()["iss"], "ccr");
        assert_eq!(status(bed, &forged, "POST /v1/session/token"), "401");
    });
}

#[test]
fn a_token_opens_only_its_own_routes_and_only_while_its_session_is_on_the_runner() {
    with_pool("", |bed| {
        bed.berth_with_input("model connect", MODEL_KEY).ok();
        let _runner = bed.runner("runner", "");
        let session = bed.shell("-e p", "true");
        let token = token(bed, &session);
        let document: Value = bed.sh("curl -s $BERTH_URL/openapi.json").json();
        let mut opened = Vec::new();
        for (path, item) in document["paths"].as_object().unwrap() {
            let filled = path
                .replace("{id}", &session.session_id)
                .replace("{session}", &session.session_id)
                .replace("{epoch}", "1");
            for method in item
                .as_object()
                .unwrap()
                .iter()
                .filter(|(_, route)| route["security"].is_null())
                .map(|(method, _)| method)
            {
                let request =
                    format!("{} {}", method.to_uppercase(), filled.replace(['{', '}'], ""));
                opened.extend((status(bed, &token, &request) != "401").then_some(request));
            }
        }
        assert_eq!(opened, ["POST /v1/session/signatures", "POST /v1/session/token"]);
        assert_eq!(
            status(bed, &token, "POST /v1/session/model/v1/messages"),
            "403",
            "a shell session has no model"
        );

        assert_eq!(status(bed, &token, "POST /v1/session/token"), "200");
        let fresh = bed.sh("jq -jr .token answer").ok();
        assert!(fresh != token && status(bed, &fresh, "POST /v1/session/token") == "200");
        bed.suspend(&session.session_id);
        assert_eq!(status(bed, &fresh, "POST /v1/session/token"), "401");
    });
}

#[test]
fn a_session_gets_a_new_token_before_its_old_one_expires() {
    with_pool("--session-token-life 12s", |bed| {
        let _runner = bed.runner("runner", "");
        let session = bed.shell("-e p", "true");
        let first = token(bed, &session);
        let decode = |token: &str| bed.berth(&format!("self-hosted-runner decode-token {token}"));
        eventually("it to expire", || decode(&first).stderr.find("Expired"));
        for route in ["token", "model/v1/messages", "git/git.test/acme/app/git-upload-pack"] {
            assert_eq!(status(bed, &first, &format!("POST /v1/session/{route}")), "401");
        }
        decode(&token(bed, &session)).ok();
    });
}
