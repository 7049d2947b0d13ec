//! Bundler.

use crate::files::Folder;
use crate::pins;
use crate::projects::Project;
use crate::toolchain::{Tool, Toolchains, Wanted};
use crate::version::Version;

pub(super) fn read(folder: Folder, toolchains: &mut Toolchains) -> Option<Project> {
    let gemfile = folder.text("Gemfile")?;
    let gemspec = folder.names().find(|name| name.ends_with(".gemspec") && !name.contains('/'));
    let specification = gemspec.and_then(|name| folder.text(name)).unwrap_or_default();
    let requirement = regex!(
        r#"(?m)(?:^\s*ruby[\s(]+|required_ruby_version\s*=[^'"\n]*)((?:['"][^'"\n]+['"][, ]*)+)"#
    );
    let declared = [&gemfile, &specification].into_iter().find_map(|text| {
        let quoted = requirement.captures(text)?[1].replace(['"', '\''], "");
        pins::parse(Tool::Ruby, quoted.trim_end_matches([',', ' ']))
    });
    let lockfile = folder.text("Gemfile.lock").unwrap_or_default();
    let locked = regex!(r"RUBY VERSION\s+ruby (\S+)").captures(&lockfile);
    let known = locked.and_then(|found| Some(Version::parse(&found[1])?.cut(2)));
    let wanted = pins::toolchain(folder, Tool::Ruby).or(declared).unwrap_or_else(Wanted::any);
    let wanted = wanted.favouring(known.or_else(|| pins::in_dockerfile(folder, Tool::Ruby)));
    let toolchain = toolchains.choose(Tool::Ruby, &wanted);
    let has_specs =
        folder.names().any(|name| name.starts_with("spec/") && name.ends_with("_spec.rb"));
    let check = if has_specs {
        Some("bundle exec rspec")
    } else if !folder.has_folder("test") {
        None
    } else if folder.has("bin/rails") {
        Some("bundle exec rails test")
    } else {
        folder.has("Rakefile").then_some("bundle exec rake test")
    };
    let key_files = match folder.has("Gemfile.lock") {
        true => vec!["Gemfile.lock"],
        false => ["Gemfile"].into_iter().chain(gemspec).collect(),
    };
    Some(Project {
        install: vec!["bundle install".into()],
        check: check.map(str::to_owned),
        ..Project::new(folder, "Bundler", toolchain, &key_files)
    })
}
