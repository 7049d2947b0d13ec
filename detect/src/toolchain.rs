//! Choosing a toolchain's version, and installing it from conda-forge with micromamba.

use crate::script::{Step, quote};
use crate::version::{Range, Version};

/// Toolchains go in the home folder, because a sidecar pod's snapshot has little else.
const FOLDER: &str = "~/.tools";

/// Where the commands will run.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    /// Some version of berth's default image. A pinned toolchain is always installed, since a later
    /// image may have another.
    DefaultImage,
    /// A machine that can be asked. The function returns a program's version, if it has that.
    Machine(&'a dyn Fn(&str) -> Option<String>),
}

impl Target<'_> {
    pub(crate) fn version_of(self, program: &str) -> Option<Version> {
        Version::parse(&match self {
            Self::Machine(ask) => ask(program)?,
            // The least that `images/default.sh` installs. Rust is that of Ubuntu 24.04.
            Self::DefaultImage => match program {
                "node" => "24.0.0",
                "python3" => "3.13.0",
                "cargo" => "1.75.0",
                "pnpm" => "10.0.0",
                "yarn" => "1.22.22",
                "uv" => "0.0.0",
                _ => return None,
            }
            .to_owned(),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Tool {
    Node,
    Python,
    Rust,
    Go,
    Java,
    Ruby,
}

impl Tool {
    pub(crate) const ALL: [Self; 6] =
        [Self::Node, Self::Python, Self::Rust, Self::Go, Self::Java, Self::Ruby];

    /// Its title, its name in mise, its package in conda-forge, and a program that it has.
    fn names(self) -> [&'static str; 4] {
        match self {
            Self::Node => ["Node", "node", "nodejs", "node"],
            Self::Python => ["Python", "python", "python", "python3"],
            Self::Rust => ["Rust", "rust", "rust", "cargo"],
            Self::Go => ["Go", "go", "go", "go"],
            Self::Java => ["Java", "java", "openjdk", "javac"],
            Self::Ruby => ["Ruby", "ruby", "ruby", "ruby"],
        }
    }

    pub(crate) fn title(self) -> &'static str {
        self.names()[0]
    }

    pub(crate) fn key(self) -> &'static str {
        self.names()[1]
    }

    pub(crate) fn pin_files(self) -> &'static [&'static str] {
        match self {
            Self::Node => &[".nvmrc", ".node-version"],
            Self::Python => &[".python-version"],
            Self::Rust => &["rust-toolchain", "rust-toolchain.toml"],
            Self::Go => &[".go-version"],
            Self::Java => &[".java-version", ".sdkmanrc"],
            Self::Ruby => &[".ruby-version"],
        }
    }

    /// How many numbers name a series, whose releases can stand in for each other.
    pub(crate) fn series_length(self) -> usize {
        if matches!(self, Self::Node | Self::Java) { 1 } else { 2 }
    }

    /// The series for a project that names none. Go and Rust keep old code working, so they get the
    /// newest.
    pub(crate) fn preferred(self) -> Option<Version> {
        match self {
            Self::Node => Some(Version::new(&[24])),
            Self::Python => Some(Version::new(&[3, 13])),
            Self::Java => Some(Version::new(&[21])),
            Self::Ruby => Some(Version::new(&[3, 4])),
            Self::Rust | Self::Go => None,
        }
    }

    /// The series in `range` that is nearest to the preferred one. An older one goes first, and so
    /// does one of Node's long-term ones.
    fn nearest_series(self, range: &Range) -> Option<Version> {
        let preferred = self.preferred()?;
        let (last, first) = preferred.numbers().split_last()?;
        let mut numbers: Vec<_> = (0..=*last).rev().chain(last + 1..last + 50).collect();
        numbers.sort_by_key(|number| self == Self::Node && number % 2 == 1);
        let series = |number: u32| Version::new(&[first, &[number][..]].concat());
        numbers.into_iter().map(series).find(|series| range.allows(*series))
    }
}

/// What a project asks of a toolchain.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Wanted {
    Release(Version),
    Within(Range),
    Newest,
    /// One of rustup's channels that conda-forge does not have.
    Channel(String),
}

impl Wanted {
    pub(crate) fn any() -> Self {
        Self::Within(Range::any())
    }

    /// Narrows a range to a series that the project is known to work with.
    pub(crate) fn favouring(self, series: Option<Version>) -> Self {
        match (self, series) {
            (Self::Within(range), Some(series)) if range.allows(series) => {
                Self::Within(range.and(&Range::of(series)))
            }
            (other, _) => other,
        }
    }

    fn is_met_by(&self, version: Version) -> bool {
        match self {
            Self::Release(pin) => version.cut(pin.numbers().len()) == *pin,
            Self::Within(range) => range.allows_newest_of(version),
            Self::Newest | Self::Channel(_) => false,
        }
    }
}

/// The toolchain that a project gets.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Toolchain {
    pub(crate) tool: Tool,
    version: Option<Version>,
    /// Such as `Node 22`.
    pub(crate) title: String,
    /// Where it is installed. `None` for the image's own.
    pub(crate) folder: Option<String>,
    pub(crate) install: Vec<Step>,
    /// The commands that make a shell use it.
    pub(crate) exports: Vec<String>,
}

/// A command that installs a conda-forge package in a folder of its own.
pub(crate) fn conda_install(folder: &str, spec: &str) -> String {
    let spec = if spec.contains(['<', '>']) { quote(spec) } else { spec.into() };
    format!("micromamba create -qy -c conda-forge -p {folder} {spec}")
}

impl Toolchain {
    fn of_image(tool: Tool, version: Version, target: Target) -> Self {
        let title = match target {
            Target::DefaultImage => format!("the image's {}", tool.title()),
            Target::Machine(_) => format!("{} {version}", tool.title()),
        };
        let version = Some(version);
        Self { tool, version, title, folder: None, install: Vec::new(), exports: Vec::new() }
    }

    fn from_rustup(channel: &str) -> Self {
        let install =
            format!("curl -fsS https://sh.rustup.rs | sh -s -- -qy --default-toolchain {channel}");
        Self {
            tool: Tool::Rust,
            version: None,
            title: format!("Rust {channel}"),
            folder: Some("~/.cargo".into()),
            install: vec![Step::run(install)],
            exports: vec!["export PATH=~/.cargo/bin:$PATH".into()],
        }
    }

    /// With no `version`, it is the newest within `bounds`.
    fn from_conda(tool: Tool, version: Option<Version>, bounds: Option<String>) -> Self {
        let [title, key, package, _] = tool.names();
        let number = version.map(|version| version.to_string()).unwrap_or_default();
        let folder = format!("{FOLDER}/{key}{number}");
        let create = |bounds: &str| conda_install(&folder, &format!("{package}{bounds}"));
        let bounds = bounds.or(version.map(|version| format!("={version}"))).unwrap_or_default();
        let series = version.map(|version| version.cut(tool.series_length()));
        let mut install = vec![match series.filter(|series| bounds != format!("={series}")) {
            Some(series) => Step::Release {
                exact: create(&bounds),
                nearest: create(&format!("={series}")),
                note: format!(
                    "{title} {} could not be installed from conda-forge, so the newest {title} \
                     {series} was.",
                    bounds.trim_start_matches('=')
                ),
            },
            None => Step::run(create(&bounds)),
        }];
        if tool == Tool::Python {
            // With conda's linker, a C extension cannot find the system's libraries.
            install.push(Step::run(format!("rm -f {folder}/compiler_compat/ld")));
        } else if tool == Tool::Ruby {
            // Its gems would otherwise need conda's C compiler, and so would cgo.
            let settings = format!("{folder}/lib/ruby/*/*/rbconfig.rb");
            install.push(Step::run(format!(r"sed -Ei 's/\w+-conda-linux-gnu-//' {settings}")));
        }
        let more = match tool {
            Tool::Go => " CC=gcc CXX=g++".into(),
            Tool::Java => format!(" JAVA_HOME={folder}/lib/jvm"),
            _ => String::new(),
        };
        let exports = vec![format!("export PATH={folder}/bin:$PATH{more}")];
        let title = match version {
            Some(version) => format!("{title} {version}"),
            None => format!("the newest {title}"),
        };
        Self { tool, version, title, folder: Some(folder), install, exports }
    }
}

/// The toolchains of one detection. The first of each tool is the one in `PATH`.
pub(crate) struct Toolchains<'a> {
    pub(crate) target: Target<'a>,
    chosen: Vec<Toolchain>,
}

impl<'a> Toolchains<'a> {
    pub(crate) fn new(target: Target<'a>) -> Self {
        Self { target, chosen: Vec::new() }
    }

    pub(crate) fn choose(&mut self, tool: Tool, wanted: &Wanted) -> Toolchain {
        let toolchain = self.existing(tool, wanted).unwrap_or_else(|| match wanted {
            Wanted::Release(version) => Toolchain::from_conda(tool, Some(*version), None),
            Wanted::Newest => Toolchain::from_conda(tool, None, None),
            Wanted::Channel(channel) => Toolchain::from_rustup(channel),
            Wanted::Within(range) => match tool.nearest_series(range) {
                Some(series) if range.allows_newest_of(series) => {
                    Toolchain::from_conda(tool, Some(series), None)
                }
                Some(series) => {
                    let bounds = range.and(&Range::of(series)).conda_bounds();
                    Toolchain::from_conda(tool, Some(series), Some(bounds))
                }
                None => Toolchain::from_conda(tool, None, Some(range.conda_bounds())),
            },
        });
        // One folder holds one toolchain.
        let same = self.chosen.iter().find(|it| it.tool == tool && it.folder == toolchain.folder);
        let toolchain = same.cloned().unwrap_or(toolchain);
        self.chosen.push(toolchain.clone());
        toolchain
    }

    /// The toolchain that is in `PATH`, if it will do.
    fn existing(&self, tool: Tool, wanted: &Wanted) -> Option<Toolchain> {
        let in_path = self.chosen.iter().find(|it| it.tool == tool).cloned().or_else(|| {
            Some(Toolchain::of_image(tool, self.target.version_of(tool.names()[3])?, self.target))
        })?;
        let may_change = in_path.folder.is_none() && matches!(self.target, Target::DefaultImage);
        let is_pinned = matches!(wanted, Wanted::Release(_));
        (wanted.is_met_by(in_path.version?) && !(may_change && is_pinned)).then_some(in_path)
    }
}
