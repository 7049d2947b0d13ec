//! A real nginx in front of berth, with the settings that the manual gives.

use std::fs;
use std::process::{Child, Command, Stdio};

use super::{Bed, eventually, fixture, source};

pub(crate) struct Nginx(Child);

impl Nginx {
    /// The `location` block in docs/server.md, passing requests to `upstream`.
    pub(crate) fn documented(upstream: &str) -> String {
        let page = fs::read_to_string(source("docs/server.md")).unwrap();
        let block = page.split("```nginx\n").nth(1).unwrap().split("```").next().unwrap();
        block.replace("127.0.0.1:7000", upstream)
    }

    /// Sends each request on 127.0.0.1:7000 to the next of the servers on 7001 and 7002 that is
    /// listening.
    pub(crate) fn balancer(bed: &Bed) -> Self {
        let servers = "server 127.0.0.1:7001 max_fails=0; server 127.0.0.1:7002 max_fails=0;";
        let location = Self::documented("replicas");
        let sites = format!(
            "upstream replicas {{ {servers} }} server {{ listen 127.0.0.1:7000; {location} }}"
        );
        Self::start(bed, &sites, 7000)
    }

    /// `sites` goes in the `http` block. This returns when `port` is open.
    pub(crate) fn start(bed: &Bed, sites: &str, port: u16) -> Self {
        let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .concat();
        bed.write(
            "nginx/nginx.conf",
            format!(
                "daemon off; master_process off; user root; pid pid; events {{}}
                 http {{ access_log off; {folders} {sites} }}"
            ),
        );
        let mut nginx = Command::new(fixture("nginx"));
        nginx.arg("-p").arg(bed.scratch.join("nginx/")).args(["-c", "nginx.conf", "-e", "log"]);
        let mut process = nginx.stdin(Stdio::null()).stdout(Stdio::null()).spawn().unwrap();
        eventually("nginx", || {
            assert!(process.try_wait().unwrap().is_none(), "nginx did not start");
            std::net::TcpStream::connect(("127.0.0.1", port)).ok()
        });
        Self(process)
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}
