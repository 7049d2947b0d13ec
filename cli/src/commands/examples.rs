//! The examples at the end of `--help`. A test checks that each one parses.

pub(crate) const BERTH: &str = "\
Examples:
  berth model connect                          # store your model key, once
  berth --cloud 'Fix the flaky test' --pr      # work on this checkout's branch
  berth run --repo acme/app 'Explain the build'
  berth send last 'Now add a test'
  berth session diff last

--cloud and -p also accept the flags of `berth run`.
For the flags of a command: berth COMMAND --help";

pub(crate) const RUN: &str = "\
Examples:
  berth run --repo acme/app 'Explain the build'
  berth run --repo acme/app --pr 'Fix the flaky login test'
  berth run --repo . 'Review my changes'       # upload this checkout
  berth run --agent shell --env CI=1 --repo acme/app 'make test'
  cat build.log | berth run 'Why does this fail?'";

pub(crate) const AGENT: &str = "\
berth installs an agent by itself, at its first use.

Examples:
  berth agent list
  berth agent install codex --version 2.13.0   # pin the version
  berth agent add mine --install-script install.sh --provider openai -- mine --acp";

pub(crate) const PROFILE: &str = "\
Examples:
  berth profile push --dry-run
  berth profile push
  berth profile push ~/.codex
  berth profile push team-profile --team";

pub(crate) const CONNECTOR: &str = "\
Examples:
  berth connector add tracker --url https://mcp.example.com/mcp --oauth
  berth connector add db --url https://db.example.com/mcp --tool query < token.txt
  berth run --connector tracker 'Fix the oldest open bug'";

pub(crate) const MCP: &str = "\
Add it to your agent's MCP servers, with the command `berth` and the argument `mcp`. It acts as you,
on the server that your other commands use.

Its tools: start_session, read_session, read_diff, send_message, answer_request, list_sessions and
interrupt_session.";

pub(crate) const INIT: &str = "\
`berth --cloud` uses the environment in the file. Nothing from the checkout is run here.

Examples:
  berth init
  berth init --dry-run                         # print the file instead
  berth init --force --devcontainer";

pub(crate) const SEND: &str = "\
Examples:
  berth send last 'Now add a test'
  berth send 019b6a1c2d3e --detach 'Update the changelog'
  cat build.log | berth send last 'Why does this fail?'
  berth send last - < long-prompt.md";

pub(crate) const CP: &str = "\
The rules are those of `docker cp`. A relative PATH starts in the session's workspace.

Examples:
  berth cp last:dist .
  berth cp notes.md last:docs/
  berth cp fixtures/. last:/srv/data           # the folder's contents
  berth cp last:logs - | tar -t";

pub(crate) const FORWARD: &str = "\
Examples:
  berth forward last 5432
  berth forward last 8080:3000 0:9229";

pub(crate) const SESSION: &str = "\
A session can be given as its id, the start of its id, its URL, or `last`.

Examples:
  berth session list --state running,needs_input
  berth session attach last
  berth session diff 019b6a1c2d3e | git apply
  berth session rename last 'Login fix'";

pub(crate) const SESSION_LIST: &str = "\
Examples:
  berth session list --repo acme/app --state idle,suspended
  berth session list --all --search 'login test'
  berth session list --output-format json | jq -r '.[].branch'";

pub(crate) const EXEC: &str = "\
The exit status is the command's. It is 125 if berth failed, 126 if the command cannot be run, and
127 if it was not found.

Examples:
  berth exec last -- git status
  berth exec --workdir web last -- sh -c 'npm test 2>&1'
  berth exec -i last -- psql < dump.sql
  berth exec -it last -- top";

pub(crate) const SHELL: &str = "\
To leave a shell running, press Enter, ~ and . or close the terminal.

Examples:
  berth shell last
  berth shell last --list
  berth shell last --join 2";

pub(crate) const SSH_CONFIG: &str = "\
Add the block to ~/.ssh/config. ssh, scp, sftp, rsync and editors then know each session as
SESSION.berth, where SESSION is its id, the start of its id, or `last`.";

pub(crate) const ENV: &str = "\
Examples:
  berth env create web --setup-script setup.sh --env NODE_ENV=test
  berth env update web --add-allow api.example.com
  berth env use web
  berth env apply --dry-run";

pub(crate) const ROUTINE: &str = "\
Examples:
  berth routine create deps --repo acme/app --cron @weekly --pr --prompt 'Update the dependencies'
  berth routine run deps
  berth routine runs deps";

pub(crate) const AUTO_FIX: &str = "\
Examples:
  berth auto-fix on last
  berth auto-fix on acme/app#7";

pub(crate) const GIT: &str = "\
Examples:
  gh auth token | berth git connect github.com";
