//! Firing routines from outside, and waiting for their runs.

use std::sync::LazyLock;

use aws_lc_rs::hmac;
use serde_json::{Value, json};

use super::{Bed, Output, eventually, fixture, sealed};

/// Runs the calling test sealed, with `berth server` on PostgreSQL and a runner.
pub(crate) fn on_postgres(test: impl FnOnce(&mut Bed)) {
    sealed(|bed| {
        bed.serve_on_postgres("--lease-period 24s");
        bed.import_image();
        let _runner = bed.sandbox_runner();
        test(bed);
    });
}

/// Makes two tests of each of these functions: one on SQLite, and one on PostgreSQL. Both have
/// Claude Code.
macro_rules! for_both_databases {
    ($($test:ident),+ $(,)?) => {
        mod sqlite {
            $(#[test]
            fn $test() {
                crate::bed::sealed(|bed| {
                    bed.start(&["--claude-bin", "claude", "--lease-period", "24s"]);
                    super::$test(bed);
                });
            })+
        }
        mod postgres {
            $(#[test]
            fn $test() {
                crate::bed::on_postgres(super::$test);
            })+
        }
    };
}
pub(crate) use for_both_databases;

/// GitHub's example payloads of an event, moved to `acme/app`.
pub(crate) fn example_payloads(event: &str) -> Vec<Value> {
    static ALL: LazyLock<Vec<Value>> = LazyLock::new(|| {
        serde_json::from_slice(&std::fs::read(fixture("webhooks.json")).unwrap()).unwrap()
    });
    let chosen = ALL.iter().filter(|kind| event == "*" || kind["name"] == event);
    let moved = |kind: &Value, payload: &Value| {
        let mut payload = payload.clone();
        (payload["repository"]["full_name"], payload["event"]) =
            (json!("Acme/App"), kind["name"].clone());
        payload
    };
    chosen
        .flat_map(|kind| {
            kind["examples"].as_array().unwrap().iter().map(move |payload| moved(kind, payload))
        })
        .collect()
}

#[derive(Debug)]
pub(crate) struct HttpResponse {
    pub(crate) status: u16,
    pub(crate) retry_after: Option<u64>,
    pub(crate) json: Value,
}

impl HttpResponse {
    pub(crate) fn post(url: &str, headers: &[(&str, &str)], body: String) -> Self {
        let request =
            reqwest::Client::builder().tls_certs_only([]).build().unwrap().post(url).body(body);
        let request =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(
            async {
                let response = request.send().await.unwrap();
                let retry_after = response
                    .headers()
                    .get("retry-after")
                    .map(|value| value.to_str().unwrap().parse().unwrap());
                Self {
                    status: response.status().as_u16(),
                    retry_after,
                    json: response.json().await.unwrap_or_default(),
                }
            },
        )
    }
}

/// A repository's webhook.
pub(crate) struct Webhook {
    pub(crate) url: String,
    pub(crate) secret: String,
}

impl Webhook {
    pub(crate) fn create(bed: &Bed) -> Self {
        let created = bed.json("github webhook");
        Self {
            url: created["url"].as_str().unwrap().into(),
            secret: created["secret"].as_str().unwrap().into(),
        }
    }

    pub(crate) fn send(&self, event: &str, id: &str, body: String) -> u16 {
        let tag =
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, self.secret.as_bytes()), body.as_bytes());
        let signature = tag
            .as_ref()
            .iter()
            .fold("sha256=".to_owned(), |text, byte| format!("{text}{byte:02x}"));
        let headers = [
            ("x-github-event", event),
            ("x-github-delivery", id),
            ("x-hub-signature-256", &signature),
        ];
        HttpResponse::post(&self.url, &headers, body).status
    }

    /// Sends one of [`example_payloads`]'s payloads, as a new delivery.
    #[track_caller]
    pub(crate) fn deliver(&self, payload: &Value) {
        assert_eq!(
            self.send(
                payload["event"].as_str().unwrap(),
                &fastrand::u64(..).to_string(),
                payload.to_string()
            ),
            202
        );
    }
}

impl Bed {
    /// Runs `berth routine create`. `line` is the routine's name and flags.
    pub(crate) fn try_routine(&self, line: &str, rest: &[&str]) -> Output {
        Output::wait(self.command(&format!("routine create {line}"), rest).spawn().unwrap())
    }

    #[track_caller]
    pub(crate) fn shell_routine(&self, line: &str, script: &str) {
        self.try_routine(&format!("{line} --agent shell --prompt"), &[script]).ok();
    }

    pub(crate) fn runs(&self, routine: &str) -> Vec<Value> {
        self.json(&format!("routine runs {routine} --limit 1000")).as_array().unwrap().clone()
    }

    /// Waits until the routine has exactly this many runs and all have ended. The newest comes
    /// first.
    #[track_caller]
    pub(crate) fn await_runs(&self, routine: &str, count: usize) -> Vec<Value> {
        let have_ended = |runs: &Vec<Value>| {
            runs.len() >= count && runs.iter().all(|run| run["status"] != "running")
        };
        let runs = eventually(&format!("{count} runs of {routine}"), || {
            Some(self.runs(routine)).filter(have_ended)
        });
        assert_eq!(runs.len(), count, "{runs:#?}");
        runs
    }

    #[track_caller]
    pub(crate) fn run_routine(&self, routine: &str) -> Value {
        let earlier = self.runs(routine).len();
        self.berth(&format!("routine run {routine}")).ok();
        self.await_runs(routine, earlier + 1).remove(0)
    }

    pub(crate) fn output_of(&self, run: &Value) -> String {
        let pieces =
            self.events(run["session_id"].as_str().unwrap_or_else(|| panic!("{run:#}")), "output");
        pieces
            .iter()
            .map(|piece| piece["text"].as_str().unwrap())
            .collect::<String>()
            .trim_end()
            .into()
    }
}
