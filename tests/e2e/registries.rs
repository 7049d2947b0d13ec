//! The one test with the host's network. It only installs packages, from this site's own
//! registries.

use crate::bed::{Network, require, run_ok, sealed_as};

#[test]
fn the_demonstration_runs_and_the_default_image_installs_packages_at_trusted() {
    let name = std::thread::current().name().unwrap().to_owned();
    sealed_as(&["--exact", &name, "--nocapture"], Network::Host, |bed| {
        require("registries");
        // The checkout may be closed to an ordinary user.
        run_ok(
            std::process::Command::new("cp")
                .arg("-r")
                .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts"))
                .arg(&bed.scratch),
        );
        bed.become_ordinary_user(true);
        let mut demo = bed.program("bash");
        let shown = run_ok(
            demo.args(["-c", "scripts/demo 2>&1"])
                .env("BERTH", bed.scratch.join("berth"))
                .env("BERTH_DEMO_DIR", bed.data_dir()),
        );
        for line in [
            "setup    done",
            "setup    cached",
            "is a finite number",
            "example.com is not allowed",
            "200 OK. The key that you sent is ****",
        ] {
            assert!(shown.contains(line), "{line}:\n{shown}");
        }

        bed.up(&[]);
        bed.environment(
            "",
            "pip install six; npm init -y; npm install is-number; cargo init --name app; cargo \
             add itoa; cargo build
            apt-get update; apt-get install --yes --reinstall ca-certificates default-jdk-headless",
        );
        let use_them = "set -e; type git gh curl jq rg cc; python -c 'import six'; node -e \
                        'require(\"is-number\")'; cargo run --offline -q
            pip install -q six==1.16.0; npm install --silent is-number@6; touch src/main.rs; cargo \
                        run --offline -q";
        let turn = bed.shell("-e e", use_them);
        assert!(turn.ok().ends_with("Hello, world!"));
        assert_eq!(
            bed.events(&turn.session_id, "egress_denied"),
            [(); 0].map(serde_json::Value::from)
        );

        bed.write("tools.sh", include_str!("default_image.sh"));
        bed.berth("env create tools --agent shell --setup-script tools.sh").ok();
        let turn = bed.shell("-e tools", "cowsay -t works; semver 1.2.3");
        assert!(turn.ok().contains("works") && turn.ok().ends_with("1.2.3"));

        // The refusal comes over the proxy's own TLS, so reading it shows trust and sends nothing
        // out.
        let ask = r#"echo 'class Ask { public static void main(String[] url) throws Exception {
            System.out.println(((java.net.HttpURLConnection) new java.net.URL(url[0]).openConnection()).getResponseCode()); } }' > Ask.java
            java Ask.java https://unlisted.test 2>/dev/null; curl -so /dev/null -w '%{http_code}' https://unlisted.test"#;
        let later = bed.shell("-e e", ask);
        assert_eq!((later.step("setup"), later.ok()), ("cached", "403\n403"));
    });
}
