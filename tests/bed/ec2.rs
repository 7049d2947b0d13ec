//! EC2: moto, behind a fake for what moto leaves out. That refuses what it is told to, honours
//! client tokens, and runs each instance's user data in a host of its own namespaces, with a
//! metadata service.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex, MutexGuard};

use axum::extract::{Path, State};
use axum::routing::{get, post, put};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, StatusCode};
use serde_json::json;

use super::{Bed, Daemon, await_value, eventually, fixture};

const MOTO: &str = "http://127.0.0.1:5000";
const ENDPOINT: &str = "http://127.0.0.1:5001";
const METADATA_TOKEN: &str = "token-of-the-metadata-service";
const SSO_TOKEN: &str = "token-of-the-sso-session";

pub(crate) type Form = BTreeMap<String, String>;

pub(crate) struct Ec2 {
    cloud: Arc<Mutex<Cloud>>,
    _moto: Child,
    _runtime: tokio::runtime::Runtime,
}

#[derive(Default)]
pub(crate) struct Cloud {
    scratch: PathBuf,
    /// Each RunInstances, whether it was refused or not.
    pub(crate) launches: Vec<Form>,
    /// The status and code with which the next ones are refused, in order.
    pub(crate) refusals: Vec<(u16, &'static str)>,
    /// Whether the response to the next successful launch is lost.
    pub(crate) loses_response: bool,
    /// Whether the metadata service warns every instance of its end.
    pub(crate) has_spot_notice: bool,
    pub(crate) is_image_broken: bool,
    /// The most instances that have run at once.
    pub(crate) peak: usize,
    /// By instance id.
    pub(crate) hosts: HashMap<String, Child>,
    /// By client token.
    responses: HashMap<String, (Form, String)>,
}

type Shared = State<Arc<Mutex<Cloud>>>;

/// Held for each whole call. moto is not thread-safe, and a call must change moto and the hosts in
/// one step.
static API_LOCK: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

impl Ec2 {
    /// Starts the mock with the launch template `runners`, and gives berth the variables that reach
    /// it.
    pub(crate) fn start(bed: &mut Bed) -> Self {
        let (mut moto, log) =
            (bed.program("/usr/bin/python3"), File::create(bed.scratch.join("moto.log")).unwrap());
        moto.env("PYTHONPATH", fixture("moto")).args([
            "-m",
            "moto.server",
            "-H",
            "127.0.0.1",
            "-p",
            "5000",
        ]);
        let moto = moto.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        let cloud =
            Arc::new(Mutex::new(Cloud { scratch: bed.scratch.clone(), ..Cloud::default() }));
        let routes = axum::Router::new()
            .route("/", post(call))
            .route("/federation/credentials", get(role_credentials))
            .route("/latest/api/token", put(async || METADATA_TOKEN))
            .route("/latest/meta-data/spot/instance-action", get(spot_notice))
            .route("/shutdown/{id}", post(shut_down));
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let listener =
            runtime.block_on(tokio::net::TcpListener::bind(&ENDPOINT["http://".len()..])).unwrap();
        runtime.spawn(axum::serve(listener, routes.with_state(cloud.clone())).into_future());
        let ec2 = Self { cloud, _moto: moto, _runtime: runtime };

        eventually("moto", || {
            (bed.sh(&format!("curl -sf {MOTO}/moto-api/")).status == 0).then_some(())
        });
        let image = element(&ec2.query("Action=DescribeImages"), "imageId").to_owned();
        let data = format!(
            "ImageId={image} InstanceType=m5.large MetadataOptions.InstanceMetadataTags=enabled \
             BlockDeviceMapping.1.DeviceName=/dev/sda1 BlockDeviceMapping.1.Ebs.VolumeSize=80"
        );
        let data: String =
            data.split(' ').map(|field| format!("&LaunchTemplateData.{field}")).collect();
        ec2.query(&format!("Action=CreateLaunchTemplate&LaunchTemplateName=runners{data}"));
        let access = [
            ("AWS_ENDPOINT_URL", ENDPOINT),
            ("AWS_REGION", "us-east-1"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ];
        bed.variables.extend(access.map(|(name, value)| (name, value.into())));
        write_profiles(bed);
        bed.script("host/shutdown", &format!("curl -s -X POST {ENDPOINT}/shutdown/$HOSTNAME"));
        bed.sh("ln -s ../berth ../claude host/").ok();
        ec2
    }

    /// Calls the EC2 API of moto directly, past the fake.
    pub(crate) fn query(&self, form: &str) -> String {
        self._runtime.block_on(async {
            let _lock = API_LOCK.lock().await;
            call_moto(form.into()).await.1
        })
    }

    pub(crate) fn cloud(&self) -> MutexGuard<'_, Cloud> {
        self.cloud.lock().unwrap()
    }

    pub(crate) fn subnets(&self) -> Vec<String> {
        self.query("Action=DescribeSubnets")
            .split_inclusive("</subnetId>")
            .filter(|part| part.contains("<subnetId>"))
            .map(|part| element(part, "subnetId").into())
            .collect()
    }

    /// How many instances moto says are running.
    pub(crate) fn running(&self) -> usize {
        self.query("Action=DescribeInstances").matches("<name>running</name>").count()
    }

    #[track_caller]
    pub(crate) fn await_no_instances(&self) {
        eventually("every host to end", || self.cloud().hosts.is_empty().then_some(()));
        await_value("no running instance", || self.running(), |count| *count == 0);
    }

    pub(crate) fn orchestrator(
        &self,
        bed: &Bed,
        name: &str,
        flags: &str,
        provider_flags: &str,
    ) -> Daemon {
        let line = format!(
            "{} ec2 {provider_flags} -- --health-port 0 --allow-private 127.0.0.1",
            bed.orchestrator_line(flags)
        );
        bed.daemon(name, &bed.command(&line, &[]))
    }
}

/// The default profile gets its keys from a program, and the profile `sso` from what `aws sso
/// login` left.
fn write_profiles(bed: &Bed) {
    bed.script(
        "aws-keys",
        r#"echo '{"Version": 1, "AccessKeyId": "key", "SecretAccessKey": "secret"}'"#,
    );
    let config = [
        &format!("[default]\ncredential_process = {}/aws-keys", bed.scratch.display()),
        "[profile sso]\nsso_session = work\nsso_account_id = 123456789012\nsso_role_name = berth",
        "[sso-session work]\nsso_region = us-east-1\nsso_start_url = https://sso.test/start",
    ];
    bed.write("home/.aws/config", config.join("\n"));
    let token = json!({"accessToken": SSO_TOKEN, "expiresAt": "2999-01-01T00:00:00Z"});
    // The file is named by the SHA-1 of the session's name.
    bed.write(
        "home/.aws/sso/cache/e274eeff768c6396088ec6eb091f4bf4d47ab1e0.json",
        token.to_string(),
    );
}

async fn role_credentials(headers: HeaderMap) -> Result<String, StatusCode> {
    let keys = json!({"accessKeyId": "key", "secretAccessKey": "secret", "sessionToken": "token", "expiration": 32e12 as u64});
    let is_signed_in =
        headers.get("x-amz-sso_bearer_token").is_some_and(|token| token == SSO_TOKEN);
    is_signed_in
        .then(|| json!({"roleCredentials": keys}).to_string())
        .ok_or(StatusCode::UNAUTHORIZED)
}

fn element<'a>(xml: &'a str, name: &str) -> &'a str {
    xml.split_once(&format!("<{name}>"))
        .unwrap_or_else(|| panic!("{xml}"))
        .1
        .split('<')
        .next()
        .unwrap()
}

async fn call_moto(form: String) -> (StatusCode, String) {
    let signature = "AWS4-HMAC-SHA256 Credential=key/20260101/us-east-1/ec2/aws4_request, \
                     SignedHeaders=host, Signature=0";
    let request = reqwest::Client::new().post(MOTO).header("authorization", signature);
    let response = request
        .header("content-type", "application/x-www-form-urlencoded")
        .body(form)
        .send()
        .await
        .unwrap();
    (response.status(), response.text().await.unwrap())
}

fn error_response(status: u16, code: &str) -> (StatusCode, String) {
    let error = format!(
        "<Response><Errors><Error><Code>{code}</Code><Message>the fake says \
         no</Message></Error></Errors></Response>"
    );
    (status.try_into().unwrap(), error)
}

async fn call(State(cloud): Shared, body: String) -> (StatusCode, String) {
    let _lock = API_LOCK.lock().await;
    let form: Form = url::form_urlencoded::parse(body.as_bytes()).into_owned().collect();
    if form["Action"] == "TerminateInstances" {
        cloud.lock().unwrap().power_off(&form["InstanceId.1"]);
    } else if form["Action"] == "RunInstances" {
        if let Some(response) = cloud.lock().unwrap().intercept(&form) {
            return response;
        }
        let (status, response) = call_moto(body).await;
        return if status.is_success() {
            cloud.lock().unwrap().boot(form, response)
        } else {
            (status, response)
        };
    }
    call_moto(body).await
}

/// EC2's rule for an instance whose tags are shown in its metadata, as the template here asks.
fn is_invalid_tag_key((field, key): (&String, &String)) -> bool {
    let is_valid =
        key.chars().all(|letter| letter.is_ascii_alphanumeric() || "+-=.,_:@".contains(letter));
    field.starts_with("TagSpecification.") && field.ends_with(".Key") && !is_valid
}

impl Cloud {
    fn intercept(&mut self, form: &Form) -> Option<(StatusCode, String)> {
        self.launches.push(form.clone());
        match self.responses.get(&form["ClientToken"]) {
            Some((first, response)) if first == form => Some((StatusCode::OK, response.clone())),
            Some(_) => Some(error_response(400, "IdempotentParameterMismatch")),
            None if form["ClientToken"].len() > 64 => {
                Some(error_response(400, "InvalidParameterValue"))
            }
            None if form.iter().any(is_invalid_tag_key) => {
                Some(error_response(400, "InvalidParameterValue"))
            }
            None => (!self.refusals.is_empty())
                .then(|| self.refusals.remove(0))
                .map(|(status, code)| error_response(status, code)),
        }
    }

    fn boot(&mut self, form: Form, response: String) -> (StatusCode, String) {
        let id = element(&response, "instanceId").to_owned();
        let home = self.scratch.join(&id);
        std::fs::create_dir(&home).unwrap();
        std::fs::write(home.join("user-data"), BASE64_STANDARD.decode(&form["UserData"]).unwrap())
            .unwrap();
        let init = if self.is_image_broken {
            "sleep infinity"
        } else {
            "hostname ${HOME##*/}; chmod +x user-data; ./user-data &>log"
        };
        let mut host = Command::new("unshare");
        host.args([
            "--pid",
            "--uts",
            "--mount-proc",
            "--kill-child",
            "bash",
            "-c",
            &format!("{init}; exit"),
        ])
        .current_dir(&home);
        host.env_clear()
            .env("HOME", &home)
            .env("PATH", format!("{}/host:/usr/sbin:/usr/bin", self.scratch.display()));
        host.env("SSL_CERT_FILE", self.scratch.join("ca.crt"))
            .env("AWS_EC2_METADATA_SERVICE_ENDPOINT", ENDPOINT);
        self.hosts.insert(id, host.spawn().unwrap());
        self.peak = self.peak.max(self.hosts.len());
        self.responses.insert(form["ClientToken"].clone(), (form, response.clone()));
        if std::mem::take(&mut self.loses_response) {
            error_response(500, "InternalError")
        } else {
            (StatusCode::OK, response)
        }
    }

    fn power_off(&mut self, id: &str) {
        self.hosts.remove(id).map(|mut host| host.kill().and_then(|()| host.wait()).unwrap());
    }
}

async fn shut_down(State(cloud): Shared, Path(id): Path<String>) {
    let _lock = API_LOCK.lock().await;
    call_moto(format!("Action=TerminateInstances&InstanceId.1={id}")).await;
    cloud.lock().unwrap().power_off(&id);
}

async fn spot_notice(State(cloud): Shared, headers: HeaderMap) -> Result<&'static str, StatusCode> {
    match headers.get("x-aws-ec2-metadata-token").is_some_and(|token| token == METADATA_TOKEN) {
        false => Err(StatusCode::UNAUTHORIZED),
        true if !cloud.lock().unwrap().has_spot_notice => Err(StatusCode::NOT_FOUND),
        true => Ok(r#"{"action": "terminate", "time": "2030-01-01T00:00:00Z"}"#),
    }
}
