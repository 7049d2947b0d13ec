//! Installing and starting Docker, for an environment that asks for it.

use berth_protocol::{ErrorCode, quote_name};

use super::Machine;
use crate::error::{Result, RunnerError};
use crate::session::Session;
use crate::session::steps::Steps;

const INSTALL: &str = include_str!("../../../images/docker.sh");

impl Machine {
    /// Does nothing if the environment has no Docker, or if the image has its own.
    pub(crate) async fn install_docker(
        &self,
        session: &Session<'_>,
        steps: &Steps<'_>,
    ) -> Result<()> {
        let environment = &session.plan.environment;
        if !environment.docker {
            return Ok(());
        }
        let script = session.script("the installation of Docker", "install-docker", INSTALL);
        let Err(error) = script.run(self, steps).await?.success() else { return Ok(()) };
        let message = format!(
            "{error}\nThat needs the image's apt sources, which the network level trusted allows. \
             Or build an image with the recipe images/docker.sh, and choose it with: berth env \
             update {} --image NAME",
            quote_name(&environment.name)
        );
        Err(RunnerError::new(message).with_code(ErrorCode::DockerFailed))
    }

    /// Returns once Docker answers. It runs until the machine's services are stopped. Does nothing
    /// if the environment has no Docker.
    pub(crate) async fn start_docker(&self, session: &Session<'_>) -> Result<()> {
        if !session.plan.environment.docker {
            return Ok(());
        }
        let argv = berth_sandbox::sandbox_argv(berth_sandbox::START_DOCKER)?;
        self.capture(r#"exec "$@""#, argv, &mut tokio::io::sink()).await.map_err(|error| {
            let error = error.to_string();
            let cause = error.trim_start_matches("status 1: berth: ");
            RunnerError::new(format!("Docker did not start. {cause}"))
                .with_code(ErrorCode::DockerFailed)
        })
    }
}
