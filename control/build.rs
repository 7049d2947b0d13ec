//! Lists the files of the console's bundle, so that the server can embed them.

use std::path::Path;
use std::{env, fs};

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=../console/dist");
    let mut entries = Vec::new();
    for file in fs::read_dir("../console/dist")? {
        let name = file?.file_name();
        let path = format!(r#"concat!(env!("CARGO_MANIFEST_DIR"), "/../console/dist/", {name:?})"#);
        entries.push(format!("({name:?}, include_bytes!({path})),\n"));
    }
    entries.sort();
    let out_dir = env::var_os("OUT_DIR").expect("cargo sets this");
    fs::write(Path::new(&out_dir).join("console_files.rs"), format!("&[{}]", entries.concat()))
}
