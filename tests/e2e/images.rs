//! Importing, pulling, building and probing images.

use std::io::Write;
use std::process::Command;

use berth_protocol::Digest;
use serde_json::{Value, json};

use crate::bed::{Bed, eventually, run_ok, sealed, with_berth};
use crate::sandbox::{USE_MIRROR, publish_package};

fn tar(files: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        header.set_cksum();
        archive.append(&header, content.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap()
}

/// Writes an OCI layout of the test image with a second layer and a variable. Returns the manifest.
fn write_layout(bed: &Bed) -> Value {
    let blob = |media_type: &str, bytes: &[u8]| {
        bed.write(&format!("layout/blobs/sha256/{}", Digest::of(bytes).hex()), bytes);
        json!({"mediaType": format!("application/vnd.oci.image.{media_type}"), "digest": Digest::of(bytes), "size": bytes.len()})
    };
    let mut upper = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    upper
        .write_all(&tar(&[
            ("etc/.wh.issue", ""),
            ("etc/skel/.wh..wh..opq", ""),
            ("etc/skel/only", "upper"),
        ]))
        .unwrap();
    let base = std::fs::read(bed.scratch.join("rootfs.tar.zst")).unwrap();
    let config = json!({"os": "linux", "config": {"Env": ["FROM_IMAGE=yes"]}});
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": "application/vnd.oci.image.manifest.v1+json",
        "config": blob("config.v1+json", config.to_string().as_bytes()),
        "layers": [blob("layer.v1.tar+zstd", &base), blob("layer.v1.tar+gzip", &upper.finish().unwrap())],
    });
    bed.write(
        "layout/index.json",
        json!({"schemaVersion": 2, "manifests": [blob("manifest.v1+json", manifest.to_string().as_bytes())]})
            .to_string(),
    );
    bed.write("layout/oci-layout", r#"{"imageLayoutVersion": "1.0.0"}"#);
    manifest
}

fn check_layered(bed: &Bed, image: &str) {
    bed.berth(&format!("env create {image} --image {image}")).ok();
    assert_eq!(
        bed.shell(
            &format!("-e {image}"),
            "echo $FROM_IMAGE $(ls -A /etc/skel /etc/issue 2>/dev/null)"
        )
        .ok(),
        "yes /etc/skel: only"
    );
}

#[test]
fn an_oci_archive_and_a_folder_are_imported() {
    sealed(|bed| {
        write_layout(bed);
        let shell = |script: &str| {
            run_ok(Command::new("sh").args(["-ec", script]).current_dir(&bed.scratch))
        };
        shell(
            "tar -cf oci.tar -C layout .; mkdir root; tar -xf rootfs.tar.zst -C root \
             --numeric-owner; echo folder > root/marker",
        );
        bed.berth("image import layered oci.tar").ok();
        check_layered(bed, "layered");
        bed.berth("image import default root").ok();
        assert_eq!(
            bed.shell("", "cat /marker; stat -c '%U:%G %a' /usr/bin/passwd /etc/shadow").ok(),
            "folder\nroot:root 4755\nroot:shadow 640"
        );
        assert_eq!(bed.json("image list").as_array().unwrap().len(), 2);
    });
}

#[test]
fn an_image_is_pulled_from_a_real_registry() {
    sealed(|bed| {
        let manifest = write_layout(bed);
        let storage = json!({"filesystem": {"rootdirectory": bed.scratch.join("registry")}});
        // The password is s3cret.
        bed.write("htpasswd", "dev:$2b$04$oXyL31IYUxRCYTwNd3lHTu2iJ3FSqeCoC8cMHK7oscw4LDyQGuIJO\n");
        let auth = json!({"htpasswd": {"realm": "test", "path": bed.scratch.join("htpasswd")}});
        bed.write(
            "registry.yml",
            json!({"version": "0.1", "storage": storage, "auth": auth, "http": {"addr": "127.0.0.1:5000"}}).to_string(),
        );
        let mut registry = Command::new(crate::bed::fixture("docker-registry"));
        let mut registry = registry
            .args(["serve", "registry.yml"])
            .current_dir(&bed.scratch)
            .stderr(std::process::Stdio::null())
            .spawn()
            .unwrap();
        eventually("the registry", || std::net::TcpStream::connect("127.0.0.1:5000").ok());
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let login = [(http::header::AUTHORIZATION, "Basic ZGV2OnMzY3JldA==".parse().unwrap())];
            let http = reqwest::Client::builder()
                .default_headers(login.into_iter().collect())
                .build()
                .unwrap();
            let base = "http://127.0.0.1:5000/v2/acme/dev";
            for blob in
                std::fs::read_dir(bed.scratch.join("layout/blobs/sha256")).unwrap().flatten()
            {
                let upload = http
                    .post(format!("{base}/blobs/uploads/"))
                    .send()
                    .await
                    .unwrap()
                    .headers()["location"]
                    .to_str()
                    .unwrap()
                    .to_owned();
                let put = http
                    .put(format!("{upload}&digest=sha256:{}", blob.file_name().display()))
                    .body(std::fs::read(blob.path()).unwrap());
                put.send().await.unwrap().error_for_status().unwrap();
            }
            let put = http
                .put(format!("{base}/manifests/v1"))
                .header("content-type", manifest["mediaType"].as_str().unwrap());
            put.body(manifest.to_string()).send().await.unwrap().error_for_status().unwrap();
        });

        let pull = "image pull pulled 127.0.0.1:5000/acme/dev:v1";
        bed.berth(pull).fails_with("Not authorized");
        bed.write(
            "home/.docker/config.json",
            "\u{feff}{\"credHelpers\": {\"127.0.0.1:5000\": \"test\"}}\r\n",
        );
        bed.berth(pull).fails_with("credential helper");
        bed.berth_with_input(&format!("{pull} --username dev"), "s3cret").ok();
        check_layered(bed, "pulled");

        let helper = r#"[ "$1 $(cat)" = "get 127.0.0.1:5000" ] && echo '{"Username": "dev", "Secret": "s3cret"}'"#;
        bed.script("bin/docker-credential-test", helper);
        bed.variables.push(("PATH", format!("{}/bin:/usr/sbin:/usr/bin", bed.scratch.display())));
        assert_eq!(bed.json("image pull 127.0.0.1:5000/acme/dev:v1")["name"], "dev");
        bed.berth("image pull other 127.0.0.1:5000/acme/dev:v2")
            .fails_with("cannot pull 127.0.0.1:5000/acme/dev:v2");
        registry.kill().and_then(|()| registry.wait()).unwrap();
    });
}

#[test]
fn an_unusable_archive_is_refused_and_leaves_no_image() {
    sealed(|bed| {
        bed.write("hostile.tar", tar(&[("fine", ""), ("../../escaped", "x")]));
        bed.write("text.tar", "not an archive".repeat(100));
        bed.write("empty.tar", "");
        bed.write(
            "cut.tar.zst",
            &std::fs::read(bed.scratch.join("rootfs.tar.zst")).unwrap()[..1 << 20],
        );
        for (file, cause) in [
            ("hostile.tar", "leads out"),
            ("text.tar", "tar header"),
            ("empty.tar", "is empty"),
            ("cut.tar.zst", "cannot use the archive"),
            ("absent", "absent"),
        ] {
            bed.berth(&format!("image import x {file}")).fails_with(cause);
        }
        assert_eq!(bed.json("image list"), json!([]));

        bed.write("bare.tar", tar(&[("/etc/motd", "no shell here")]));
        bed.berth("image import default bare.tar").ok();
        bed.shell("", "true").fails_with(125, "cannot start bash");
    });
}

#[test]
fn a_recipe_builds_an_image_whose_probe_teaches_trusted_the_mirror() {
    with_berth(|bed| {
        publish_package(bed, "hostname");
        assert!(bed.shell("", "curl -s https://mirror.test/Packages").ok().contains("not allowed"));
        bed.write("broken.sh", "echo half way; false");
        bed.berth("image build site broken.sh --from default").fails_with("half way");
        bed.write("recipe.sh", format!("{USE_MIRROR}\r\necho built > /marker\r\n"));
        let built = bed.json("image build site recipe.sh --from default");
        assert_eq!(built["registries"], json!([{"tool": "apt", "hosts": ["mirror.test"]}]));
        assert!(bed.berth("image probe site").ok().contains("apt   mirror.test"));

        bed.berth("env create e --image site").ok();
        assert_eq!(bed.json("env show e")["trusted"]["registries"], json!(["mirror.test"]));
        assert_eq!(
            bed.shell("-e e", "apt-get -qq update --error-on=any 2>/dev/null && cat /marker").ok(),
            "built"
        );
        bed.berth_with_input("credential add e --name x --host mirror.test", "x")
            .fails_with("public package registry");
    });
}

#[test]
fn sessions_use_the_old_default_image_when_the_new_one_cannot_be_built() {
    sealed(|bed| {
        bed.script("bin/mmdebstrap", "echo no mirror answers >&2; exit 1");
        bed.variables.push(("PATH", format!("{}/bin:/usr/sbin:/usr/bin", bed.scratch.display())));
        bed.start(&[]);
        bed.down();
        // As if an earlier release had built it.
        let origin = json!({"origin": "built_in", "recipe": Digest::of("an earlier recipe")});
        let update = format!("UPDATE settings SET value = '{origin}' WHERE name = 'default_image'");
        let run_sql = "import sqlite3, sys; sqlite3.connect(sys.argv[1], \
                       isolation_level=None).execute(sys.argv[2])";
        let database = bed.data_dir().join("control/berth.db");
        run_ok(bed.program("/usr/bin/python3").args(["-c", run_sql]).arg(database).arg(update));
        bed.up(&[]);

        let is_warned = || {
            let turn = bed.shell("", "echo works");
            assert_eq!(turn.ok(), "works");
            json!(bed.events(&turn.session_id, "notice")).to_string().contains("no mirror answers")
        };
        assert_eq!(
            (is_warned(), is_warned()),
            (true, false),
            "only the first session tries the build"
        );
    });
}
