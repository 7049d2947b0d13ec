//! The Kubernetes provider. Each order gets one Job, and a Secret with its token that the Job owns.

mod machine_state;
mod pod;
mod template;

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use berth_protocol::error_chain;
use berth_protocol::pod::PRIVILEGED_POD_ADVICE;
use berth_protocol::pool::{Machine, MachineState};
use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use k8s_openapi::api::batch::v1::{Job, JobSpec};
use k8s_openapi::api::core::v1::{ConfigMap, Event, Pod, PodTemplateSpec, Secret};
use kube::api::{DeleteParams, ListParams, ObjectMeta, PostParams, WatchEvent, WatchParams};
use kube::{Api, Resource, ResourceExt};

use super::{LaunchRequest, Provider};
use crate::error::{ProviderError, Result};

/// The label with the name of a machine's fleet.
const FLEET_LABEL: &str = "berth/fleet";
/// The label with the id of a machine's order.
const ORDER_LABEL: &str = "berth/order";

/// The key of the order's token in the Secret.
const TOKEN_KEY: &str = "order";

/// Kubernetes removes a finished Job after this long. That covers Jobs that no orchestrator
/// removes, such as those that a hook created.
const FINISHED_JOB_TTL_SECONDS: i32 = 600;

/// The settings of the Kubernetes provider.
pub struct KubernetesConfig {
    /// Where the Jobs go. The default is the namespace of the kubeconfig's context, or of this
    /// pod.
    pub namespace: Option<String>,
    /// The runner's image.
    pub image: String,
    /// The image of the agent's container, for the isolation `sidecar`.
    pub session_image: Option<String>,
    /// The operator's `PodTemplateSpec`, which is merged with berth's.
    pub template: serde_json::Value,
    /// A folder of the node in which pods share their unpacked layers.
    pub node_cache: Option<String>,
    /// Whether a pod that makes sandboxes is privileged. Otherwise it gets a user namespace.
    pub privileged: bool,
    /// A ConfigMap whose deletion removes every Job.
    pub owner: Option<String>,
}

/// Starts each runner in a Kubernetes Job.
pub struct Kubernetes {
    config: KubernetesConfig,
    jobs: Api<Job>,
    pods: Api<Pod>,
    secrets: Api<Secret>,
    events: Api<Event>,
    config_maps: Api<ConfigMap>,
    /// Why each order's pod terminated, as the watch saw it. An evicted pod can disappear between
    /// two listings.
    last_reasons: Mutex<HashMap<String, String>>,
}

impl From<kube::Error> for ProviderError {
    fn from(error: kube::Error) -> Self {
        let kube::Error::Api(status) = &error else {
            return Self::Unknown(format!("cannot reach Kubernetes: {}", error_chain(&error)));
        };
        let message = format!("Kubernetes: {}", status.message);
        match status.code {
            // A full quota has the same status and reason as a denied permission.
            403 if status.message.contains("exceeded quota") => Self::Busy(message),
            409 | 429 => Self::Busy(message),
            400..500 => Self::Refused(message),
            _ => Self::Unknown(message),
        }
    }
}

/// Returns `None` in place of an API error with this HTTP status.
fn ignore_status<T>(code: u16, result: kube::Result<T>) -> Result<Option<T>> {
    match result {
        Err(kube::Error::Api(status)) if status.code == code => Ok(None),
        other => Ok(Some(other?)),
    }
}

fn order_id_of(object: &impl ResourceExt) -> String {
    object.labels().get(ORDER_LABEL).cloned().unwrap_or_else(|| object.name_any())
}

fn has_user_namespace(pod: &Pod) -> bool {
    pod.spec.as_ref().is_some_and(|spec| spec.host_users == Some(false))
}

impl Kubernetes {
    /// Uses the kubeconfig if there is one, and otherwise this pod's service account. Sends no
    /// request to the cluster.
    pub async fn new(config: KubernetesConfig) -> Result<Self> {
        template::check(&config.template)?;
        let config_error = |error: &dyn std::error::Error| {
            ProviderError::Refused(format!(
                "cannot find the Kubernetes cluster: {}. Set KUBECONFIG, or run berth in a pod",
                error_chain(error)
            ))
        };
        let mut kube_config = kube::Config::infer().await.map_err(|error| config_error(&error))?;
        kube_config.default_namespace =
            config.namespace.clone().unwrap_or(kube_config.default_namespace);
        // The server retries the order with backoff, and tells the session why it waits.
        kube_config.default_retry = false;
        let client = kube::Client::try_from(kube_config).map_err(|error| config_error(&error))?;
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

    async fn create_job(&self, request: &LaunchRequest<'_>) -> Result<()> {
        let name = request.order_id;
        let template = pod::build(&self.config, request)?;
        self.dry_run_pod(name, &template).await?;

        let create = PostParams::default();
        let labels = template.metadata.as_ref().and_then(|metadata| metadata.labels.clone());
        let metadata = ObjectMeta { name: Some(name.into()), labels, ..ObjectMeta::default() };
        let owner = match &self.config.owner {
            Some(name) => self.config_maps.get(name).await?.owner_ref(&()),
            None => None,
        };
        let spec = JobSpec {
            template,
            backoff_limit: Some(0),
            ttl_seconds_after_finished: Some(FINISHED_JOB_TTL_SECONDS),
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
        let job = match ignore_status(409, self.jobs.create(&create, &job).await)? {
            Some(job) => job,
            None => self.jobs.get(name).await?,
        };
        let secret = Secret {
            metadata: ObjectMeta {
                owner_references: job.owner_ref(&()).map(|owner| vec![owner]),
                ..metadata
            },
            string_data: Some([(TOKEN_KEY.into(), request.token.expose().into())].into()),
            immutable: Some(true),
            ..Secret::default()
        };
        if let Err(error) = ignore_status(409, self.secrets.create(&create, &secret).await) {
            return self.delete_job(name).await.and(Err(error));
        }
        Ok(())
    }

    /// Kubernetes accepts a Job even if it would refuse the Job's pod, because of a quota, a policy
    /// or a missing runtime class. A dry run gets that error at once.
    async fn dry_run_pod(&self, name: &str, template: &PodTemplateSpec) -> Result<()> {
        let pod = Pod {
            metadata: ObjectMeta {
                name: Some(name.into()),
                ..template.metadata.clone().unwrap_or_default()
            },
            spec: template.spec.clone(),
            status: None,
        };
        let dry_run = PostParams { dry_run: true, ..PostParams::default() };
        let accepted = self.pods.create(&dry_run, &pod).await?;
        // A cluster that has user namespaces turned off drops the field without an error.
        if has_user_namespace(&pod) && !has_user_namespace(&accepted) {
            return Err(ProviderError::Refused(format!(
                "this cluster has no user namespaces for pods. {PRIVILEGED_POD_ADVICE}"
            )));
        }
        Ok(())
    }

    /// Also deletes each finished Job that has no pod left.
    async fn list_machines(&self, fleet: &str) -> Result<Vec<Machine>> {
        let selector = ListParams::default().labels(&format!("{FLEET_LABEL}={fleet}"));
        let mut found = BTreeMap::<_, (Option<Job>, Option<Pod>)>::new();
        for job in self.jobs.list(&selector).await? {
            let order = order_id_of(&job);
            found.entry(order).or_default().0 = Some(job);
        }
        for pod in self.pods.list(&selector).await? {
            let order = order_id_of(&pod);
            found.entry(order).or_default().1 = Some(pod);
        }
        self.last_reasons().retain(|order, _| found.contains_key(order));
        let is_starting = |pod: &Pod| has_user_namespace(pod) && machine_state::lacks_sandbox(pod);
        let any_starting = found.values().any(|(_, pod)| pod.as_ref().is_some_and(is_starting));
        let failures = if any_starting { self.sandbox_failures().await } else { Vec::new() };
        let mut machines = Vec::new();
        for (order_id, (job, pod)) in found {
            let (state, reason) = machine_state::state_and_reason(
                job.as_ref(),
                pod.as_ref(),
                self.last_reasons().get(&order_id).cloned(),
            );
            let reason = reason.or_else(|| {
                machine_state::sandbox_failure_reason(
                    pod.as_ref().filter(|pod| is_starting(pod))?,
                    &failures,
                )
            });
            if state == MachineState::Gone {
                self.delete_job(&order_id).await?;
            }
            machines.push(Machine { order_id, state, reason });
        }
        Ok(machines)
    }

    /// The events of pods whose sandbox could not be created. A node that cannot give a pod a user
    /// namespace reports that only in an event.
    async fn sandbox_failures(&self) -> Vec<Event> {
        let listed =
            self.events.list(&ListParams::default().fields("reason=FailedCreatePodSandBox")).await;
        let warn = |error: &kube::Error| {
            tracing::warn!(
                "cannot list the events that say why pods are not starting: {}",
                error_chain(error)
            )
        };
        listed.inspect_err(warn).map(|events| events.items).unwrap_or_default()
    }

    /// The Job's pod gets its grace period, and is listed until it is gone.
    async fn delete_job(&self, order_id: &str) -> Result<()> {
        ignore_status(404, self.jobs.delete(order_id, &DeleteParams::background()).await).map(drop)
    }

    async fn watch_pods(&self, fleet: &str, on_change: &(dyn Fn() + Sync)) -> Infallible {
        let selector = WatchParams::default().labels(&format!("{FLEET_LABEL}={fleet}"));
        let on_event = |event| {
            std::future::ready(match event {
                WatchEvent::Modified(pod) | WatchEvent::Deleted(pod) => {
                    self.last_reasons().extend(
                        machine_state::termination_reason(&pod)
                            .map(|reason| (order_id_of(&pod), reason)),
                    );
                    on_change();
                    Ok(())
                }
                WatchEvent::Error(status) => Err(kube::Error::Api(status)),
                _ => Ok(()),
            })
        };
        loop {
            let watching = async {
                // With an older etcd, a watch that names no version is refused.
                let version = self
                    .pods
                    .list_metadata(&ListParams::default().limit(1))
                    .await?
                    .metadata
                    .resource_version;
                self.pods
                    .watch(&selector, &version.unwrap_or_default())
                    .await?
                    .try_for_each(on_event)
                    .await
            };
            // Listing works without the watch, and logs a warning for any fault that affects both.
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

impl Provider for Kubernetes {
    fn launch<'a>(&'a self, request: &'a LaunchRequest<'a>) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.create_job(request))
    }

    fn list<'a>(&'a self, fleet: &'a str) -> BoxFuture<'a, Result<Vec<Machine>>> {
        Box::pin(self.list_machines(fleet))
    }

    fn remove<'a>(&'a self, _fleet: &'a str, order_id: &'a str) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.delete_job(order_id))
    }

    fn watch<'a>(
        &'a self,
        fleet: &'a str,
        on_change: &'a (dyn Fn() + Sync),
    ) -> BoxFuture<'a, Infallible> {
        Box::pin(self.watch_pods(fleet, on_change))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_full_quota_is_retried_and_a_denied_permission_is_not() {
        let classify = |code: u16, message: &str| {
            let status = serde_json::from_value(json!({"code": code, "message": message}));
            ProviderError::from(kube::Error::Api(status.unwrap()))
        };
        assert!(matches!(classify(403, "exceeded quota: pods"), ProviderError::Busy(_)));
        assert!(matches!(classify(429, "too many requests"), ProviderError::Busy(_)));
        assert!(matches!(classify(403, "jobs is forbidden"), ProviderError::Refused(_)));
        assert!(matches!(classify(503, "unavailable"), ProviderError::Unknown(_)));
    }
}
