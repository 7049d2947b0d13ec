//! The Kubernetes provider: one Job for each order, and a Secret that it owns.

mod pod;
mod state;
mod template;

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use berth_protocol::error_chain;
use berth_protocol::pod::PRIVILEGED_POD_ADVICE;
use berth_protocol::pool::{Machine, MachineState};
use futures_util::TryStreamExt;
use k8s_openapi::api::batch::v1::{Job, JobSpec};
use k8s_openapi::api::core::v1::{ConfigMap, Event, Pod, Secret};
use kube::api::{DeleteParams, ListParams, ObjectMeta, PostParams, WatchEvent, WatchParams};
use kube::{Api, Resource, ResourceExt};

use crate::fleet::{FLEET_KEY, Launch, ORDER_KEY, ProviderError, Result};

/// The key of the work order in its Secret.
const ORDER: &str = "order";

/// For a Job that no orchestrator removes, as when a hook made it.
const FINISHED_JOB_SECONDS: i32 = 600;

pub struct KubernetesConfig {
    /// That of the kubeconfig's context or of this pod, when absent.
    pub namespace: Option<String>,
    /// The runner's.
    pub image: String,
    /// That of the agent's container, with the isolation `sidecar`.
    pub session_image: Option<String>,
    /// A `PodTemplateSpec`, which berth's own is merged with.
    pub template: serde_json::Value,
    /// A folder of the node in which pods share their unpacked layers.
    pub node_cache: Option<String>,
    /// Whether a pod that makes sandboxes is privileged. Otherwise it gets a user namespace.
    pub privileged: bool,
    /// A ConfigMap whose deletion removes every Job.
    pub owner: Option<String>,
}

pub struct Kubernetes {
    config: KubernetesConfig,
    jobs: Api<Job>,
    pods: Api<Pod>,
    secrets: Api<Secret>,
    events: Api<Event>,
    config_maps: Api<ConfigMap>,
    /// By order. A pod that is evicted can go between two listings.
    last_reasons: Mutex<HashMap<String, String>>,
}

impl From<kube::Error> for ProviderError {
    fn from(error: kube::Error) -> Self {
        let kube::Error::Api(status) = &error else {
            return Self::Unknown(format!("cannot reach Kubernetes: {}", error_chain(&error)));
        };
        let message = format!("Kubernetes: {}", status.message);
        match status.code {
            403 if message.contains("exceeded quota") => Self::Busy(message),
            409 | 429 => Self::Busy(message),
            400..500 => Self::Refused(message),
            _ => Self::Unknown(message),
        }
    }
}

/// Takes the answer with this status for success.
fn unless<T>(code: u16, outcome: kube::Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(kube::Error::Api(status)) if status.code == code => Ok(None),
        other => Ok(Some(other?)),
    }
}

fn order_of(object: &impl ResourceExt) -> String {
    object.labels().get(ORDER_KEY).cloned().unwrap_or_else(|| object.name_any())
}

fn has_user_namespace(pod: &Pod) -> bool {
    pod.spec.as_ref().is_some_and(|spec| spec.host_users == Some(false))
}

impl Kubernetes {
    /// Uses the kubeconfig if there is one, and otherwise this pod's service account. It asks the
    /// cluster nothing.
    pub async fn new(config: KubernetesConfig) -> Result<Self> {
        template::check(&config.template)?;
        let unusable = |error: &dyn std::error::Error| {
            ProviderError::Refused(format!("cannot find the cluster: {}", error_chain(error)))
        };
        let mut access = kube::Config::infer().await.map_err(|error| unusable(&error))?;
        access.default_namespace = config.namespace.clone().unwrap_or(access.default_namespace);
        // The control plane backs off, and tells the session why.
        access.default_retry = false;
        let client = kube::Client::try_from(access).map_err(|error| unusable(&error))?;
        Ok(Self {
            config,
            jobs: Api::default_namespaced(client.clone()),
            pods: Api::default_namespaced(client.clone()),
            secrets: Api::default_namespaced(client.clone()),
            events: Api::default_namespaced(client.clone()),
            config_maps: Api::default_namespaced(client),
            last_reasons: Mutex::default(),
        })
    }

    pub(crate) async fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let (template, name, create) =
            (pod::of(&self.config, launch)?, launch.order_id, PostParams::default());
        let labels = template.metadata.as_ref().and_then(|metadata| metadata.labels.clone());
        let metadata = ObjectMeta { name: Some(name.into()), labels, ..ObjectMeta::default() };
        // A Job is accepted even if no pod of it can be: for a quota, a policy or a missing runtime
        // class.
        let trial = Pod {
            metadata: ObjectMeta {
                name: Some(name.into()),
                ..template.metadata.clone().unwrap_or_default()
            },
            spec: template.spec.clone(),
            status: None,
        };
        let accepted =
            self.pods.create(&PostParams { dry_run: true, ..create.clone() }, &trial).await?;
        // A cluster that has the feature turned off drops the field, and says nothing.
        if has_user_namespace(&trial) && !has_user_namespace(&accepted) {
            return Err(ProviderError::Refused(format!(
                "this cluster has no user namespaces for pods. {PRIVILEGED_POD_ADVICE}"
            )));
        }

        let owner = match &self.config.owner {
            Some(name) => self.config_maps.get(name).await?.owner_ref(&()),
            None => None,
        };
        let spec = JobSpec {
            template,
            backoff_limit: Some(0),
            ttl_seconds_after_finished: Some(FINISHED_JOB_SECONDS),
            ..JobSpec::default()
        };
        let job = Job {
            metadata: ObjectMeta {
                owner_references: owner.map(|owner| vec![owner]),
                ..metadata.clone()
            },
            spec: Some(spec),
            status: None,
        };
        let job = match unless(409, self.jobs.create(&create, &job).await)? {
            Some(job) => job,
            None => self.jobs.get(name).await?,
        };
        let secret = Secret {
            metadata: ObjectMeta {
                owner_references: job.owner_ref(&()).map(|owner| vec![owner]),
                ..metadata
            },
            string_data: Some([(ORDER.into(), launch.token.expose().into())].into()),
            immutable: Some(true),
            ..Secret::default()
        };
        if let Err(error) = unless(409, self.secrets.create(&create, &secret).await) {
            return self.remove(name).await.and(Err(error));
        }
        Ok(())
    }

    pub(crate) async fn list(&self, fleet: &str) -> Result<Vec<Machine>> {
        let ours = ListParams::default().labels(&format!("{FLEET_KEY}={fleet}"));
        let mut found = BTreeMap::<_, (Option<Job>, Option<Pod>)>::new();
        for job in self.jobs.list(&ours).await? {
            let order = order_of(&job);
            found.entry(order).or_default().0 = Some(job);
        }
        for pod in self.pods.list(&ours).await? {
            let order = order_of(&pod);
            found.entry(order).or_default().1 = Some(pod);
        }
        self.last_reasons().retain(|order, _| found.contains_key(order));
        let is_starting = |pod: &Pod| has_user_namespace(pod) && state::lacks_sandbox(pod);
        let failures = match found.values().any(|(_, pod)| pod.as_ref().is_some_and(is_starting)) {
            true => self.sandbox_failures().await,
            false => Vec::new(),
        };
        let mut machines = Vec::new();
        for (order_id, (job, pod)) in found {
            let (state, reason) =
                state::of(job.as_ref(), pod.as_ref(), self.last_reasons().get(&order_id).cloned());
            let reason = reason.or_else(|| {
                state::why_no_sandbox(pod.as_ref().filter(|pod| is_starting(pod))?, &failures)
            });
            if state == MachineState::Gone {
                self.remove(&order_id).await?;
            }
            machines.push(Machine { order_id, state, reason });
        }
        Ok(machines)
    }

    /// A node that cannot give a pod its user namespace says so only in an event.
    async fn sandbox_failures(&self) -> Vec<Event> {
        let listed =
            self.events.list(&ListParams::default().fields("reason=FailedCreatePodSandBox")).await;
        let warn = |error: &kube::Error| {
            tracing::warn!("cannot read why pods wait: {}", error_chain(error))
        };
        listed.inspect_err(warn).map(|events| events.items).unwrap_or_default()
    }

    /// Its pod is given its grace period, and is listed until it has gone.
    pub(crate) async fn remove(&self, order_id: &str) -> Result<()> {
        unless(404, self.jobs.delete(order_id, &DeleteParams::background()).await).map(drop)
    }

    pub(crate) async fn watch(&self, fleet: &str, changed: impl Fn()) -> Infallible {
        let ours = WatchParams::default().labels(&format!("{FLEET_KEY}={fleet}"));
        let note = |event| {
            std::future::ready(match event {
                WatchEvent::Modified(pod) | WatchEvent::Deleted(pod) => {
                    self.last_reasons()
                        .extend(state::why_it_ends(&pod).map(|reason| (order_of(&pod), reason)));
                    changed();
                    Ok(())
                }
                WatchEvent::Error(status) => Err(kube::Error::Api(status)),
                _ => Ok(()),
            })
        };
        loop {
            let watching = async {
                // With an older etcd, a watch that names no version is refused.
                let now = self
                    .pods
                    .list_metadata(&ListParams::default().limit(1))
                    .await?
                    .metadata
                    .resource_version;
                self.pods.watch(&ours, &now.unwrap_or_default()).await?.try_for_each(note).await
            };
            // Listing goes on without it, and warns of the faults that they share.
            if let Err(error) = watching.await {
                tracing::debug!("cannot watch the pods: {}", error_chain(&error));
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    fn last_reasons(&self) -> MutexGuard<'_, HashMap<String, String>> {
        self.last_reasons.lock().expect("no panic holds this lock")
    }
}
