#!/bin/bash
# A setup script that uses the default image's tools as projects do. It fails if one is missing or too old.
set -euxo pipefail
cd "$(mktemp -d)"

type ping wget vim nano file tree zip rsync ss ip dig nc lsof ssh sqlite3 >/dev/null
ping -c 1 localhost
dpkg --compare-versions "$(gh --version | awk 'NR == 1 { print $3 }')" ge 2.82.1
git config --system filter.lfs.required
node -e 'process.exit(parseInt(process.versions.node) >= 24 ? 0 : 1)'
python -c 'import sqlite3, ssl, sys; assert sys.version_info >= (3, 13)'

uv pip install --quiet --system cowsay
python -m venv venv
venv/bin/pip install --quiet --no-binary markupsafe markupsafe
venv/bin/python -c 'import markupsafe._speedups'
test -f "$(python3-config --prefix)/include/python3.13/Python.h"

mkdir app addon
cd app
echo '{"type": "module"}' >package.json
echo 'import { expect, test } from "vitest"; test("adds", () => expect(1 + 1).toBe(2));' >sum.test.js
yarn --version
pnpm add --save-dev vite@7 vitest@3
pnpm exec vitest run

cd ../addon
echo '{"name": "addon"}' >package.json
echo '{"targets": [{"target_name": "addon", "sources": ["addon.c"]}]}' >binding.gyp
printf '#include <node_api.h>\n#include <uv.h>\nNAPI_MODULE_INIT() { return exports; }\n' >addon.c
npm install
node -e 'require("./build/Release/addon.node")'

corepack enable
npm install --global semver pnpm@10 yarn
