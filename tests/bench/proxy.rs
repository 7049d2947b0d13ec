//! The proxy beside Squid and mitmproxy.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crate::bed::{Bed, eventually, fixture, run_ok};
use crate::{compare, peak_mib};

const GIB: u64 = 1 << 30;
const REQUESTS: usize = 2000;

/// Ends with the benchmark's namespaces.
struct Server {
    port: u16,
    process: Child,
}

impl Server {
    fn start(port: u16, command: &mut Command) -> Self {
        let server = Self {
            port,
            process: command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap(),
        };
        eventually("a proxy", || std::net::TcpStream::connect(("127.0.0.1", port)).ok());
        server
    }

    /// a.test is tunnelled, and api.test gets a credential.
    fn berth(bed: &Bed, port: u16, rules: usize) -> Self {
        let others: String = (1..rules).map(|n| format!(", '*.h{n}.test'")).collect();
        bed.write("key", "benchmark-secret");
        let credentials = "[{name: api, hosts: [api.test], secret_file: key}]";
        bed.write(
            &format!("{port}.yaml"),
            format!("network: custom\nallow: [a.test{others}]\ncredentials: {credentials}\n"),
        );
        let line = format!(
            "proxy --policy {port}.yaml --listen 127.0.0.1:{port} --allow-private 127.0.0.1 \
             --ca-cert {port}.crt"
        );
        Self::start(port, &mut bed.command(&line, &[]))
    }

    /// Requests that differ only in a range go over one connection.
    fn curl(&self, bed: &Bed, authority: &str, url: &str) -> Command {
        let mut curl = Command::new("curl");
        curl.args([
            "-sSf",
            "--http1.1",
            "-o",
            "/dev/null",
            "--cacert",
            authority,
            "-x",
            &format!("127.0.0.1:{}", self.port),
            url,
        ]);
        curl.current_dir(&bed.scratch);
        curl
    }

    fn time(&self, bed: &Bed, authority: &str, url: &str) -> Duration {
        let started = Instant::now();
        run_ok(&mut self.curl(bed, authority, url));
        started.elapsed()
    }

    /// Requests over sixteen connections at once. One curl could not keep the proxy busy.
    fn load(&self, bed: &Bed, authority: &str) -> Duration {
        let authority = eventually("the authority", || {
            std::fs::read(bed.scratch.join(authority)).ok().filter(|pem| !pem.is_empty())
        });
        let authority = reqwest::Certificate::from_pem(&authority).unwrap();
        let proxy = reqwest::Proxy::all(format!("http://127.0.0.1:{}", self.port)).unwrap();
        let client = reqwest::Client::builder()
            .proxy(proxy)
            .tls_certs_only([authority])
            .http1_only()
            .build()
            .unwrap();
        let connection = async |_| {
            for _ in 0..REQUESTS / 16 {
                assert_eq!(
                    client.get("https://api.test/").send().await.unwrap().text().await.unwrap(),
                    "hello from api.test\n"
                );
            }
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let started = Instant::now();
        runtime.block_on(futures_util::future::join_all((0..16).map(connection)));
        started.elapsed()
    }
}

pub(crate) fn tunnel(bed: &mut Bed) {
    let settings = "http_port 127.0.0.1:3129\nhttp_access allow all\ncache deny all\npid_filename \
                    none\naccess_log none\ncache_log /dev/null\npinger_enable off\n";
    bed.write("squid.conf", settings);
    let squid = Server::start(
        3129,
        Command::new("squid")
            .args(["-N", "-n", "berthbench", "-f"])
            .arg(bed.scratch.join("squid.conf")),
    );
    let berth = Server::berth(bed, 3128, 10);
    let download =
        |proxy: &Server| proxy.time(bed, "ca.crt", &format!("https://a.test/zeros?{GIB}"));
    compare(
        "1 GiB through a tunnel",
        1.0,
        11,
        [("berth", &|| download(&berth)), ("Squid", &|| download(&squid))],
    );
    for (title, bytes) in [("0.1 GiB", GIB / 10), ("1 GiB", GIB)] {
        let url = format!("https://a.test/zeros?{bytes}");
        let direct = || {
            let started = Instant::now();
            run_ok(berth.curl(bed, "ca.crt", &url).args(["--noproxy", "*"]));
            started.elapsed()
        };
        compare(
            title,
            1.1,
            11,
            [("through a tunnel", &|| berth.time(bed, "ca.crt", &url)), ("direct", &direct)],
        );
    }
}

pub(crate) fn interception(bed: &mut Bed) {
    let mut mitmproxy = Command::new(fixture("mitmproxy/bin/mitmdump"));
    mitmproxy.env("PYTHONPATH", fixture("mitmproxy")).current_dir(&bed.scratch);
    mitmproxy.args([
        "-q",
        "--listen-host",
        "127.0.0.1",
        "-p",
        "3129",
        "--set",
        "confdir=mitm",
        "--set",
        "ssl_verify_upstream_trusted_ca=ca.crt",
    ]);
    let mitmproxy = Server::start(
        3129,
        mitmproxy.args(["--modify-headers", "/~q/Authorization/Bearer benchmark-secret"]),
    );
    let berth = Server::berth(bed, 3128, 10);
    let url = &format!("https://api.test/?[1-{REQUESTS}]");
    let ours = || berth.time(bed, "3128.crt", url);
    let theirs = || mitmproxy.time(bed, "mitm/mitmproxy-ca-cert.pem", url);
    let sides: [(_, &dyn Fn() -> _); 2] = [
        ("berth", &|| berth.load(bed, "3128.crt")),
        ("mitmproxy", &|| mitmproxy.load(bed, "mitm/mitmproxy-ca-cert.pem")),
    ];
    compare("2,000 requests that get a credential, 16 at a time", 0.1, 7, sides);
    compare(
        "The same, one at a time from curl",
        0.1,
        7,
        [("berth", &ours), ("mitmproxy", &theirs)],
    );
    let started = Instant::now();
    run_ok(
        Command::new("curl")
            .args(["-sSf", "--http1.1", "--cacert", "ca.crt", &url.replace("api", "a")])
            .current_dir(&bed.scratch),
    );
    println!("  With no proxy, once: {:.0} ms\n", started.elapsed().as_secs_f64() * 1000.0);
    assert!(
        bed.web()
            .requests("api.test")
            .iter()
            .all(|recorded| recorded.header("authorization") == Some("Bearer benchmark-secret"))
    );
}

pub(crate) fn many_rules(bed: &mut Bed) {
    let (many, few) = (Server::berth(bed, 3128, 10_000), Server::berth(bed, 3129, 10));
    let url = &format!("https://api.test/?[1-{REQUESTS}]");
    let sides: [(_, &dyn Fn() -> _); 2] = [
        ("10,000 rules", &|| many.time(bed, "3128.crt", url)),
        ("10 rules", &|| few.time(bed, "3129.crt", url)),
    ];
    compare("2,000 requests, each judged", 1.1, 21, sides);
}

pub(crate) fn memory(bed: &mut Bed) {
    let berth = Server::berth(bed, 3128, 10);
    println!("The proxy's peak resident memory");
    for (how, host, authority) in
        [("tunnelled", "a.test", "ca.crt"), ("intercepted", "api.test", "3128.crt")]
    {
        let url = |bytes: u64| format!("https://{host}/zeros?{bytes}");
        let [small, large] = [GIB / 10, 10 * GIB]
            .map(|bytes| (berth.time(bed, authority, &url(bytes)), peak_mib(&berth.process)).1);
        let stalled = berth
            .curl(bed, authority, &url(GIB))
            .args(["--limit-rate", "1", "--max-time", "5"])
            .output()
            .unwrap();
        assert_eq!(stalled.status.code(), Some(28), "curl timed out");
        println!(
            "  {how:12} after 0.1 GiB {small:.1} MiB, after 10 GiB {large:.1} MiB, after a \
             stalled reader {:.1} MiB",
            peak_mib(&berth.process)
        );
    }
    println!();
}
