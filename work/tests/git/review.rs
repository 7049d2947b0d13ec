//! The work file by file, as a reviewer sees it.

use berth_work::Operation;
use serde_json::{Value, json};

use crate::session::Session;

struct Export {
    bytes: Vec<u8>,
    index: Value,
}

impl Export {
    fn of(session: &Session) -> Self {
        let bytes = session.run(Operation::Changes).stdout;
        let (rest, length) = bytes.split_last_chunk().unwrap();
        let index = &rest[rest.len() - u64::from_be_bytes(*length) as usize..];
        Self { index: serde_json::from_slice(index).unwrap(), bytes }
    }

    #[track_caller]
    fn file(&self, path: &str) -> &Value {
        let is_named = |file: &&Value| file["new"]["path"] == path || file["old"]["path"] == path;
        let found = self.index["files"].as_array().unwrap().iter().find(is_named);
        found.unwrap_or_else(|| panic!("no {path} in {}", self.index))
    }

    fn content(&self, path: &str, side: &str) -> Option<&[u8]> {
        let range = &self.index["contents"][self.file(path)[side]["object"].as_str()?];
        Some(&self.bytes[range[0].as_u64()? as usize..range[1].as_u64()? as usize])
    }
}

#[test]
fn contents_have_nothing_that_the_diff_leaves_out() {
    let session = Session::new("echo unchanged-secret > moved; echo unchanged-too > tool");
    session.setup("echo setup-secret >> file; echo setup-secret > made");
    session.turn(
        "sed -i 1s/1/one/ file; echo TOKEN=turn-secret > deploy.env; echo more >> made
        git mv moved renamed; chmod +x tool",
    );
    let export = Export::of(&session);
    assert_eq!(export.content("file", "old").unwrap(), b"1\n2\n3\n4\n5\n6\n7\n8\n9\n10\n");
    assert_eq!(export.content("file", "new").unwrap(), b"one\n2\n3\n4\n5\n6\n7\n8\n9\n10\n");
    assert_eq!(export.file("file")["patch"], "@@ -1,4 +1,4 @@\n-1\n+one\n 2\n 3\n 4\n");
    assert_eq!(export.file("renamed")["old"]["path"], "moved");
    assert_eq!(export.file("tool")["new"]["mode"], "100755");
    let all = String::from_utf8_lossy(&export.bytes);
    assert!(!all.contains("-secret") && !all.contains("unchanged-too"), "{all}");
    assert!(export.index["left_out"].to_string().contains("deploy.env"));
    assert_eq!(export.index["files"].as_array().unwrap().len(), 3);
}

#[test]
fn every_kind_of_file_is_listed() {
    let mut session = Session::new("echo gone > gone; echo text > link");
    session.create_remote("lib", "");
    session.attach("lib");
    session.turn(
        r#"rm gone; ln -sf file link; printf 'a\0b' > binary; : > empty; echo x > $'é "\n\xff'
        echo 'made linguist-generated' > .gitattributes; echo made > made
        head -c 9000000 /dev/zero > huge; echo 11 >> ../lib/file"#,
    );
    let export = Export::of(&session);
    let top = session.directory("");
    let top = top.trim_end_matches('/').rsplit('/').next().unwrap();
    let path = |name: &str| format!("{top}/{name}");
    let file = |name: &str| export.file(&path(name));
    assert_eq!(
        (&file("app/gone")["new"], &file("app/gone")["deletions"]),
        (&json!(null), &json!(1))
    );
    assert_eq!(file("app/link")["new"]["mode"], "120000");
    assert_eq!(file("app/binary")["format"], "binary");
    assert_eq!(export.content(&path("app/binary"), "new").unwrap(), b"a\0b");
    assert_eq!(export.content(&path("app/empty"), "new").unwrap(), b"");
    assert_eq!(file("app/é \"\n\\xff")["patch"], "@@ -0,0 +1 @@\n+x\n");
    assert_eq!(file("app/made")["is_generated"], true);
    assert_eq!(file("app/huge")["format"], "too_large");
    assert_eq!(file("app/huge")["new"]["has_content"], false);
    assert_eq!(file("lib/file")["additions"], 1);
}
