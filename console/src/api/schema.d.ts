// Generated from openapi.json by scripts/generate. Do not edit.

export interface paths {
    "/healthz": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Answers 200 while the server can reach its database and has disk space. It is for monitoring. */
        get: operations["health"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/metrics": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Prometheus metrics. For owners. */
        get: operations["metrics"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/openapi.json": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** This document. */
        get: operations["describe"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/readyz": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /**
         * Answers 200 while the server can reach its database. It is for load balancers: a server whose
         *     disk is full must still get the requests that delete sessions.
         */
        get: operations["readiness"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/agents": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Lists the agents, with their versions and stored copies. */
        get: operations["list_agents"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/agents/{name}": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        /** Adds an agent that speaks the Agent Client Protocol, or replaces its definition. For owners. */
        put: operations["add_agent"];
        post?: never;
        /**
         * Removes an agent and its stored copies. For owners.
         * @description A built-in agent goes back to its tested version, which is installed at its next use. Sessions
         *     that have a custom agent keep its definition.
         */
        delete: operations["remove_agent"];
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/agents/{name}/import": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /** Stores an uploaded layer as a copy of an agent for every pool, and pins its version. For owners. */
        post: operations["import_agent"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/agents/{name}/install": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /**
         * Queues a session that installs an agent, and is then archived. For owners.
         * @description Unless the runner of `berth up` installs it, the copy serves only the pool that installed it.
         */
        post: operations["install_agent"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/attachments/{digest}": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        /**
         * Uploads a file to attach to a message.
         * @description The body is the file, of up to 100 MiB. For a day, a message or a new session can name it in
         *     `attachments`.
         */
        put: operations["upload_attachment"];
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/audit": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Returns up to 1,000 entries of the audit log as JSON lines, oldest first. For owners. */
        get: operations["export_audit"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/blobs/{digest}": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        /** Stores a layer: a tar compressed with zstd. For owners. */
        put: operations["put_blob"];
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/claude_code/routines/{routine}/fire": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /** Fires a routine. It takes the routine's own token, not a user's. */
        post: operations["fire_routine"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/code/.well-known/commit-key.json": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** The key that verifies sessions' commits. */
        get: operations["commit_key"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/code/.well-known/jwks.json": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** The keys that verify session tokens and work orders. */
        get: operations["key_set"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/code/keys/rotate": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /**
         * Signs tokens with a new key from now on. The old one stays in the set until its tokens have
         *     expired. For owners.
         */
        post: operations["rotate_key"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/code/runners/self-hosted/pools": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Lists the pools. Any user can send sessions to any of them. */
        get: operations["list_pools"];
        put?: never;
        /**
         * Creates a pool, with a shared environment of the same name, and shows its secret once. For
         *     owners.
         */
        post: operations["create_pool"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/code/runners/self-hosted/pools/{pool}": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Shows a pool's secrets, runners and queue. For owners. */
        get: operations["show_pool"];
        put?: never;
        post?: never;
        /**
         * Deletes a pool. Its runners store their sessions' files and exit, and those sessions fail and
         *     cannot be resumed. For owners.
         */
        delete: operations["delete_pool"];
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/code/runners/self-hosted/pools/{pool}/queue/{session}/retry": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /**
         * Lets a runner be ordered for a queued session at once, whatever became of its earlier orders.
         *     For owners.
         */
        post: operations["retry"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/code/runners/self-hosted/pools/{pool}/secrets": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /** Adds a secret, and shows it once. Earlier ones go on working. For owners. */
        post: operations["add_secret"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/code/runners/self-hosted/pools/{pool}/secrets/{secret}": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        post?: never;
        /** Revokes a secret. The runners and orchestrators that use it exit at their next poll. For owners. */
        delete: operations["revoke_secret"];
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/connections": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Lists the caller's git hosts and model keys, without their secrets. */
        get: operations["list_connections"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/connections/git/{host}": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        /**
         * Stores the caller's token for a git host, given as `host` or `host:port`. The stored user name
         *     stays unless another is given. An empty one removes it.
         * @description A token that the host is known to refuse is not stored.
         */
        put: operations["connect_git"];
        post?: never;
        /** Removes the caller's token for a git host. */
        delete: operations["disconnect_git"];
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/connections/git/{host}/webhook": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /**
         * Creates the secret for the caller's own webhooks on a git host, and shows it once. Any earlier
         *     secret stops working.
         */
        post: operations["rotate_git_receiver"];
        /**
         * Removes the secret for the caller's own webhooks on a git host. Their repositories there are
         *     polled again.
         */
        delete: operations["remove_git_receiver"];
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/connections/github/{host}": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        /** Links the caller to the GitHub account that has just authorised the App. */
        put: operations["link"];
        post?: never;
        /** Unlinks the caller's GitHub account. Their running sessions lose the App's tokens. */
        delete: operations["unlink"];
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/connections/github/{host}/authorisation": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Gives the address at which the caller authorises the App from the console, and a PKCE verifier. */
        get: operations["begin_link"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/connections/github/{host}/webhook": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /**
         * Creates the secret for the caller's own webhooks on a GitHub host, and shows it once. Any
         *     earlier secret stops working.
         */
        post: operations["rotate_receiver"];
        /**
         * Removes the secret for the caller's own webhooks on a GitHub host. Their repositories there are
         *     polled again.
         */
        delete: operations["remove_receiver"];
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/connections/model/{scope}": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        /**
         * Stores the caller's key for a provider, or as an owner the fallback for everyone. The provider's
         *     stored settings stay unless others are given. None of them is carried over to another host.
         * @description A key that the provider refuses is not stored. If the check shows some other problem, the
         *     response header `berth-warning` describes it.
         */
        put: operations["connect_model"];
        post?: never;
        /** Removes a model key. */
        delete: operations["disconnect_model"];
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/connector-sign-ins": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /**
         * Begins an OAuth sign-in for a connector.
         * @description Send the user's browser to `url`. When it returns to `redirect_uri`, finish the sign-in.
         */
        post: operations["begin_connector_sign_in"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/connector-sign-ins/finish": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /** Finishes an OAuth sign-in, tries the server, and stores the connector. */
        post: operations["finish_connector_sign_in"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/connectors": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Lists the caller's connectors, without their secrets. */
        get: operations["list_connectors"];
        put?: never;
        /**
         * Adds a connector that has a fixed token, or needs none.
         * @description The server is tried first. If that fails, nothing is stored.
         */
        post: operations["add_connector"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/connectors/{name}": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        post?: never;
        /**
         * Removes a connector.
         * @description Running sessions lose it, and its authorization server is asked to revoke its tokens.
         */
        delete: operations["remove_connector"];
        options?: never;
        head?: never;
        /**
         * Changes which of a connector's tools sessions may call.
         * @description It applies to running sessions too.
         */
        patch: operations["update_connector"];
        trace?: never;
    };
    "/v1/connectors/{name}/test": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /** Tries a connector, and reads its server's tools again. */
        post: operations["test_connector"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/declarations": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        /**
         * Creates or replaces each given environment and routine by name. Either all are saved or none.
         *     Others stay as they are.
         */
        put: operations["declare"];
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/declarations/preview": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /**
         * Validates the declarations, and reports what they would change. Nothing is stored, so a new
         *     record gets another id when it is applied.
         */
        post: operations["preview_declarations"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/environments": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Lists the caller's environments and the shared ones. */
        get: operations["list_environments"];
        /**
         * Creates or replaces each given environment by name. Either all are saved or none. Other
         *     environments stay as they are.
         */
        put: operations["apply_environments"];
        /** Creates an environment. */
        post: operations["create_environment"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/environments/{environment}": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Shows an environment with its credentials, snapshots and trusted hosts. */
        get: operations["show_environment"];
        /**
         * Replaces an environment's configuration, unless its `version` is given and out of date. Running
         *     sessions get the new network settings, and keep their other settings.
         */
        put: operations["update_environment"];
        post?: never;
        /**
         * Deletes an environment with its variables, scripts, credentials and snapshots. Refused while it
         *     is used by a routine, or by a session that is neither archived nor failed.
         */
        delete: operations["delete_environment"];
        options?: never;
        head?: never;
        /** Changes the settings that are named, and keeps the others. */
        patch: operations["patch_environment"];
        trace?: never;
    };
    "/v1/environments/{environment}/archive": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /**
         * Archives an environment, so that no new session can start in it. Running sessions continue. The
         *     routines in `used_by` fail until they are moved.
         */
        post: operations["archive_environment"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/environments/{environment}/credentials": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Lists an environment's credentials, without their secrets. */
        get: operations["list_credentials"];
        put?: never;
        /** Stores a credential with its secret. */
        post: operations["put_credential"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/environments/{environment}/credentials/{name}": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        post?: never;
        /** Removes a credential. */
        delete: operations["remove_credential"];
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/environments/{environment}/rebuild": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /** Deletes an environment's snapshots, so that the next session runs setup again. */
        post: operations["rebuild_environment"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/environments/{environment}/refused": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /**
         * Lists the hosts that the caller's sessions in an environment were denied, and still would be.
         *     The most frequent come first.
         */
        get: operations["list_refused_hosts"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/environments/{environment}/unarchive": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /**
         * Restores an archived environment, with its settings and credentials. Refused while another
         *     environment has its name.
         */
        post: operations["unarchive_environment"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/environments/{environment}/use": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /** Makes an environment the caller's default. */
        post: operations["use_environment"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/git/webhooks/{host}/{holder}": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /**
         * Receives a webhook from a git host that the user `holder` has connected.
         * @description GitLab sends the secret in `X-Gitlab-Token`. Gitea and Forgejo sign the body in
         *     `X-Gitea-Signature`. Unknown events are ignored, and so is a repeat within a week.
         */
        post: operations["take_git_delivery"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/github/apps": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Lists the Apps, each with the account that the caller has linked to it. */
        get: operations["list_apps"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/github/apps/{host}": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        /** Finishes the manifest flow, and stores the App in place of any for that host. For owners. */
        put: operations["register_app"];
        post?: never;
        /** Removes an App and its secrets from berth. The App stays on GitHub. For owners. */
        delete: operations["forget_app"];
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/github/apps/{host}/manifest": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Gives the form with which a browser starts GitHub's manifest flow. For owners. */
        get: operations["show_manifest"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/github/webhooks/{host}/{holder}": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /**
         * Receives a webhook from GitHub. `holder` is `app` for the App's webhook, or the id of the user
         *     whose webhook it is.
         */
        post: operations["take_delivery"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/images": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Lists images. */
        get: operations["list_images"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/images/{name}": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        /** Creates an image from uploaded layers, replacing any image of that name. For owners. */
        put: operations["put_image"];
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/images/{name}/build": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /**
         * Queues a session that builds and probes an image, and is then archived. For owners.
         * @description With neither a base nor a recipe, the image `default` is built from berth's own recipe.
         *     Unless the runner of `berth up` builds it, the image serves only the pool that built it.
         */
        post: operations["build_image"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/me": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Shows the caller. */
        get: operations["me"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/me/git-identity": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        /** Stores the name and address for the commits of the caller's later sessions. */
        put: operations["set_git_identity"];
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        /** Changes the name or the address, and keeps the other. */
        patch: operations["patch_git_identity"];
        trace?: never;
    };
    "/v1/model-prices": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Lists the prices of models: the team's, those from the server's flags, and the built-in ones. */
        get: operations["list_prices"];
        /** Sets a model's price. It applies from each session's next request. For owners. */
        put: operations["set_price"];
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/model-prices/{model}": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        post?: never;
        /** Removes a price that an owner has set. For owners. */
        delete: operations["remove_price"];
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/orchestrator/census": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /** Lists the pool's pods or instances, and answers with those to remove. */
        post: operations["report_census"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/orchestrator/orders": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /** Takes orders for the runners that the pool lacks. It waits up to a sixth of the lease period. */
        post: operations["take_orders"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/orchestrator/orders/{order}/failure": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /** Says that an order's runner could not be started. */
        post: operations["report_failure"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/overview": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Groups the caller's sessions by what they need from the caller. */
        get: operations["show_overview"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/overview/seen": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /** Records that the caller has seen how their sessions' latest turns ended. */
        post: operations["mark_seen"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/profiles/{whose}": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Lists the files of the caller's profile (`user`), or of the team's (`team`). */
        get: operations["show_profile"];
        /**
         * Replaces a profile. The team's is for owners.
         * @description The server checks the paths. It is `berth profile push` that leaves out files with keys in them.
         */
        put: operations["put_profile"];
        post?: never;
        /** Removes a profile. The team's is for owners. */
        delete: operations["clear_profile"];
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/repositories": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /**
         * Lists up to 50 of the repositories that the caller's git tokens can reach, the most recently
         *     active first.
         * @description A host that refuses, or does not answer in four seconds, is left out.
         */
        get: operations["list_repositories"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/repositories/branches": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Lists up to 100 of a repository's branches, its default branch first. */
        get: operations["list_branches"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/routines": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Lists the caller's routines. */
        get: operations["list_routines"];
        put?: never;
        /** Creates a routine. */
        post: operations["create_routine"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/routines/{routine}": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Shows a routine. */
        get: operations["show_routine"];
        /**
         * Replaces a routine's configuration, unless its `version` is given and out of date. Its token and
         *     its runs stay.
         */
        put: operations["update_routine"];
        post?: never;
        /** Deletes a routine and its list of runs. Their sessions stay. */
        delete: operations["delete_routine"];
        options?: never;
        head?: never;
        /** Changes the settings that are named, and keeps the others. */
        patch: operations["patch_routine"];
        trace?: never;
    };
    "/v1/routines/{routine}/next": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Lists the next times at which a routine is due. */
        get: operations["list_times"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/routines/{routine}/pause": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /** Pauses a routine, so that its triggers start no runs. */
        post: operations["pause_routine"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/routines/{routine}/resume": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /** Resumes a paused routine. The runs that it missed are not made up. */
        post: operations["resume_routine"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/routines/{routine}/runs": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Lists a routine's runs, newest first. */
        get: operations["list_runs"];
        put?: never;
        /** Runs a routine now, even if it is paused. */
        post: operations["run_routine"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/routines/{routine}/token": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /** Creates the token that fires a routine, and shows it once. Any earlier token stops working. */
        post: operations["rotate_routine_token"];
        /** Revokes a routine's token. */
        delete: operations["revoke_routine_token"];
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/runner/claim": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /** Leases a queued session. Answers `null` if none comes within a sixth of the lease period. */
        post: operations["claim"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/runner/collected": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /** Answers with those of these layers that the server no longer has. */
        post: operations["collected"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/runner/demand": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /**
         * Waits as `claim` does, and answers whether a session is queued that this runner may take, and no
         *     other is taking.
         */
        get: operations["demand"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/runner/drain": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /** Says that the runner takes no more sessions. */
        post: operations["drain"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/runner/leases/{session}/{epoch}/agent": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        /** Stores the agent that the runner was told to install, or says that it could not. */
        put: operations["store_agent"];
        /** Gives the stored copy of the session's agent, or the task of installing it. */
        post: operations["request_agent"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/runner/leases/{session}/{epoch}/blobs/{digest}": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Downloads a blob that the session was granted, or that it uploaded. */
        get: operations["download_layer"];
        /** Uploads a layer. */
        put: operations["upload_layer"];
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/runner/leases/{session}/{epoch}/connector-access": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /**
         * Gives a sandbox's proxy the URL, the allowed tools and a fresh token of one of the session's
         *     connectors.
         */
        post: operations["read_connector_access"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/runner/leases/{session}/{epoch}/end": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Says why a lease has ended. It is the one route here that does not need the lease. */
        get: operations["read_end"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/runner/leases/{session}/{epoch}/image": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        /** Stores the image that the runner was told to build. */
        put: operations["store_image"];
        /** Gives the session's image, or the task of building it. */
        post: operations["request_image"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/runner/leases/{session}/{epoch}/inbox": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /**
         * Renews the lease, and waits up to a sixth of its period for the user's next events, a change
         *     of policy, or a request for a link.
         */
        post: operations["read_inbox"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/runner/leases/{session}/{epoch}/link": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /**
         * Takes the link that a runner dials when its inbox asks for one. It is a WebSocket that carries
         *     HTTP/2, on which the server opens the session's streams.
         */
        get: operations["accept_link"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/runner/leases/{session}/{epoch}/policy": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** The session's egress policy. It has its secrets only if the pool's isolation is a sandbox. */
        get: operations["read_policy"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/runner/leases/{session}/{epoch}/profiles/{whose}": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Downloads the files of one of the session's profiles. One that has been cleared has none. */
        get: operations["download_profile"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/runner/leases/{session}/{epoch}/pull-request": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /**
         * Opens the pull request of a session that was started with one in mind, and answers with its
         *     address.
         */
        post: operations["open_pull_request"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/runner/leases/{session}/{epoch}/reports": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /** Stores events and egress decisions. The answer has a body if the batch started a turn. */
        post: operations["report"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/runner/leases/{session}/{epoch}/snapshot": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        /** Stores the snapshot that the runner was told to build. */
        put: operations["store_snapshot"];
        /** Gives the session's snapshot, or the task of building it. */
        post: operations["request_snapshot"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/runner/leases/{session}/{epoch}/token": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /** Gives the session a token of its own. */
        post: operations["issue_token"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/runner/registration": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Says which pool a secret or a work order is for. */
        get: operations["admission"];
        /** Gives a runner its token. This route takes a pool's secret or a work order as its bearer token. */
        put: operations["register"];
        post?: never;
        /** Says that the runner has stopped, and ends its leases. */
        delete: operations["leave"];
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/schedules/preview": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /** Lists the next five times at which a routine with this schedule would be due. Nothing is stored. */
        post: operations["preview_schedule"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/session/signatures": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /** Signs a session's commit or tag. It takes the session's token. */
        post: operations["sign"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/session/token": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /** Gives a session a fresh token, for one that has not expired. */
        post: operations["refresh"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/sessions": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Lists the caller's sessions, newest first. */
        get: operations["list_sessions"];
        put?: never;
        /** Queues a session with its first message, which is turn 1. */
        post: operations["create_session"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/sessions/{id}": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Shows a session. */
        get: operations["show_session"];
        put?: never;
        post?: never;
        /** Ends a session in any state, and removes it with its events and checkpoints. */
        delete: operations["delete_session"];
        options?: never;
        head?: never;
        /** Renames a session. */
        patch: operations["update_session"];
        trace?: never;
    };
    "/v1/sessions/{id}/answers": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /** Answers one of the session's open prompts. */
        post: operations["answer"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/sessions/{id}/archive": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /**
         * Stores a session's files, ends it and its sandbox, and keeps its events and checkpoints for the
         *     retention period.
         * @description If storing takes over 50 seconds, the answer comes first, and has `archived` in `becomes`.
         */
        post: operations["archive_session"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/sessions/{id}/attachments/{digest}": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Downloads an attachment of one of the session's messages, or an image that a tool returned. */
        get: operations["download_attachment"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/sessions/{id}/auto-fix": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Shows auto-fix's settings and what it has used, while it is on. */
        get: operations["show_auto_fix"];
        /**
         * Switches auto-fix on for the pull request of the session's branch, with a fresh count of
         *     attempts and cost.
         */
        put: operations["start_auto_fix"];
        post?: never;
        /** Switches auto-fix off. */
        delete: operations["end_auto_fix"];
        options?: never;
        head?: never;
        /**
         * While auto-fix is on, changes the settings that are named, and starts a fresh count of attempts
         *     and cost.
         */
        patch: operations["patch_auto_fix"];
        trace?: never;
    };
    "/v1/sessions/{id}/budget": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        /** Replaces a session's limits. */
        put: operations["set_budget"];
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        /** Changes the limits that are named, and keeps the others. */
        patch: operations["patch_budget"];
        trace?: never;
    };
    "/v1/sessions/{id}/bundle": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /**
         * A git bundle of the session's commits. Its ref `refs/berth/work` is one more commit, of the
         *     uncommitted work.
         */
        get: operations["bundle"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/sessions/{id}/changes": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /**
         * The session's work, file by file. berth keeps the answer until the files change, and makes it
         *     when the session is suspended or archived. So this seldom needs a sandbox.
         */
        get: operations["changes"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/sessions/{id}/changes/{object}": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** The old or new content of a file in the session's latest changes, by its `object`. */
        get: operations["changed_content"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/sessions/{id}/conversation": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** A tar of the agent's own record of the conversation, in that agent's format. */
        get: operations["conversation"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/sessions/{id}/diff": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /**
         * A patch of all the session's work, committed or not. If it leaves something out, the header
         *     `Berth-Left-Out-Event` has the number of the `exported` event that lists the omissions.
         */
        get: operations["diff"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/sessions/{id}/egress": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Lists up to 5,000 of the proxy's decisions, oldest first. */
        get: operations["list_egress"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/sessions/{id}/events": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Streams a session's events. Each one's SSE id is its `seq`. */
        get: operations["stream_events"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/sessions/{id}/fork": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /** Makes a suspended session with this one's files and conversation, on a new branch. */
        post: operations["fork_session"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/sessions/{id}/fs/archive": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Downloads a folder from the session's sandbox, as a tar archive. Only the session's owner may. */
        get: operations["archive_folder"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/sessions/{id}/fs/file": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Downloads a file from the session's sandbox. Only the session's owner may. */
        get: operations["read_file"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/sessions/{id}/fs/list": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Lists a folder in the session's sandbox. Only the session's owner may. */
        get: operations["list_folder"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/sessions/{id}/history": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Lists the last 200 events before a given one, or fewer if they pass 1 MiB. They are in order. */
        get: operations["list_history"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/sessions/{id}/interrupt": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /**
         * Ends one turn. A session that has never run a turn fails instead, and a retry runs all its
         *     messages.
         */
        post: operations["interrupt"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/sessions/{id}/messages": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /**
         * Lists the `message` events of up to 200 turns, with their latest text and without `stdin`.
         *     Withdrawn messages are left out.
         */
        get: operations["list_messages"];
        put?: never;
        /** Sends a message. Its turn starts when the turns before it have finished. */
        post: operations["send_message"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/sessions/{id}/messages/{turn}": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        post?: never;
        /** Withdraws a message whose turn has not started. If this succeeds, the agent never gets it. */
        delete: operations["withdraw_message"];
        options?: never;
        head?: never;
        /**
         * Replaces the text of a message whose turn has not started. If this succeeds, the agent never
         *     gets the earlier text.
         */
        patch: operations["edit_message"];
        trace?: never;
    };
    "/v1/sessions/{id}/ports": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /**
         * Lists the TCP ports on which a session listens, with their previews.
         * @description It never wakes the session. A user who is not its owner gets the ports that are shared.
         */
        get: operations["list_ports"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/sessions/{id}/ports/{port}/shared": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        /** Lets every user open the preview of a port. */
        put: operations["share_preview"];
        post?: never;
        /** Makes the preview of a port private again, and closes other users' connections to it. */
        delete: operations["unshare_preview"];
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/sessions/{id}/ports/{port}/tickets": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /**
         * Makes a link that lets one browser into the preview of a port.
         * @description The browser stays in for up to seven days, and only while the caller's token is valid.
         */
        post: operations["create_preview_ticket"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/sessions/{id}/pull-request": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /**
         * Asks the git host for the state and the checks of the session's pull request, with its owner's token.
         *     For its owner.
         */
        get: operations["show_pull_request"];
        put?: never;
        /**
         * Queues a turn that commits and pushes the session's work, and opens a pull request for it. Later
         *     turns push too.
         */
        post: operations["propose"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/sessions/{id}/repositories": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /**
         * Queues a turn that clones one more repository into the session.
         * @description The agent has no part in that turn. If it succeeds, the repository has the same token and push
         *     rules as those that the session started with.
         */
        post: operations["add_repository"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/sessions/{id}/retry": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /**
         * Queues a session that failed to start, with its environment's current settings and the messages
         *     that never ran.
         * @description They keep their turn numbers. The answer has the last of them, and the number of the event
         *     `retried`.
         */
        post: operations["retry_session"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/sessions/{id}/settings": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        /** Changes the model or the permission mode, for the turns that have not started. */
        patch: operations["change_session_settings"];
        trace?: never;
    };
    "/v1/sessions/{id}/shared": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        /** Lets every user read the session: its conversation, its diff and its proxy's decisions. */
        put: operations["share_session"];
        post?: never;
        /** Makes the session private again, and ends the streams of those who were reading it. */
        delete: operations["unshare_session"];
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/sessions/{id}/stream": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /**
         * Opens a stream into a session.
         * @description It is a WebSocket, and only for the session's owner. The client sends a `StreamRequest` as JSON
         *     text, and waits for the `StreamMessage` `open`. After that, binary messages are the stream's
         *     bytes, and each side sends `end` when it has no more.
         */
        get: operations["open_stream"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/sessions/{id}/suspend": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /**
         * Asks the session to give up its sandbox, once no turn is running or waiting. Its events say when
         *     it has.
         */
        post: operations["suspend_session"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/sessions/{id}/unarchive": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /** Makes an archived session a suspended one. */
        post: operations["unarchive_session"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/sign-in": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Lists the ways to sign in. */
        get: operations["list_options"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/sign-in/browser": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /**
         * Sets the console's cookie, for an API token or a link's.
         * @description The cookie works only together with a key, which this response and every later request carry in
         *     `X-Berth-Console`. A key that the browser already has is kept, so that its other tabs stay
         *     signed in.
         */
        post: operations["sign_in_browser"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/sign-in/callback": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Finishes a sign-in. The identity provider sends the browser back here. */
        get: operations["finish_oidc"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/sign-in/links": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /** Makes a token that signs one browser in, within five minutes. */
        post: operations["create_link"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/sign-in/oidc": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Sends a browser to the identity provider. */
        get: operations["begin_oidc"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/storage": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Shows the server's free disk space, and the limits on what one session can store. */
        get: operations["storage"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/team": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Shows the team's default environment and its ceilings. */
        get: operations["show_team"];
        /**
         * Replaces the team's settings, unless their `version` is given and out of date. New network
         *     ceilings reach running sessions within seconds. For owners.
         */
        put: operations["set_team"];
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        /** Changes the settings that are named, and keeps the others. For owners. */
        patch: operations["patch_team"];
        trace?: never;
    };
    "/v1/team/sealing-key": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /**
         * Seals every stored secret with a new key: one that the server makes, or the last in
         *     `--sealing-key-file`. For owners.
         */
        post: operations["rotate_sealing_key"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/tokens": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Lists the caller's tokens and signed-in browsers. */
        get: operations["list_tokens"];
        put?: never;
        /** Makes an API token, and shows it once. */
        post: operations["create_token"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/tokens/{id}": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        post?: never;
        /**
         * Revokes one of the caller's tokens with its dependents, and ends their streams. The id `current`
         *     names the request's own.
         * @description If the request's token was made with the revoked one, it and its own dependents keep working.
         */
        delete: operations["revoke_token"];
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/tokens/{id}/dependents": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /**
         * Lists what revoking a token would also revoke: everything that was made with it, directly or
         *     through other tokens.
         */
        get: operations["list_dependents"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/uploads/limit": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** The most bytes that an upload may take. */
        get: operations["upload_limit"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/uploads/{digest}": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        /** Stores a git bundle for a day, in which a new session can name it as its `upload`. */
        put: operations["upload"];
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/usage": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /**
         * Reports cost, tokens and sandbox time by user, environment and routine. A member sees only their
         *     own. An owner sees `(private)` for the names of other users' routines and private environments.
         */
        get: operations["report_usage"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/users": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Lists users. For owners. */
        get: operations["list_users"];
        put?: never;
        /** Adds a user, and shows their token once. For owners. */
        post: operations["add_user"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/users/{user}": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        /** Changes the role of the user with this id or address, or disables or enables them. For owners. */
        put: operations["change_user"];
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/users/{user}/limits": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        /** Replaces the limits of the user with this id or address. For owners. */
        put: operations["set_limits"];
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        /** Changes the limits that are named, and keeps the others. For owners. */
        patch: operations["patch_limits"];
        trace?: never;
    };
    "/v1/variables/parse": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /** Returns the variables in a file, as `--env-file` reads them. Nothing is stored. */
        post: operations["parse_variables"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/webhooks": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** Lists the caller's webhooks. */
        get: operations["list_webhooks"];
        put?: never;
        /** Adds a webhook, and shows its signing secret once. */
        post: operations["put_webhook"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/webhooks/{name}": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        post?: never;
        /** Removes a webhook, and the notifications that are still queued for it. */
        delete: operations["remove_webhook"];
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v1/webhooks/{name}/test": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /** Sends a test notification to a webhook, and reports whether the webhook accepted it. */
        post: operations["test_webhook"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
}
export type webhooks = Record<string, never>;
export interface components {
    schemas: {
        /** @description The pool that a pool secret or a work order gives access to. */
        Admission: {
            pool: components["schemas"]["Pool"];
            /** Format: date-time */
            server_time: string;
        };
        /** @description An agent that sessions can run. */
        Agent: {
            custom?: components["schemas"]["CustomAgent"] | null;
            /** @description The copies that berth has stored. */
            installs: components["schemas"]["InstalledAgent"][];
            name: components["schemas"]["AgentKind"];
            /** @description Its makers' npm package, if berth knows it. */
            package?: string | null;
            /** @description Whether an owner chose the version. Otherwise an upgrade of berth may change it. */
            pinned: boolean;
            /** @description The version that this release of berth was tested with. */
            tested_version?: string | null;
            /** @description The version that sessions use. For a custom agent, it stands for the install script. */
            version?: string | null;
        };
        /** @description The response to a runner that needs an agent. */
        AgentGrant: {
            /** @description Whether an owner chose the version. */
            pinned: boolean;
            state: components["schemas"]["AgentState"];
            version: string;
        };
        /** @description A copy of an agent that was installed elsewhere, and uploaded. */
        AgentImport: {
            architecture: components["schemas"]["Architecture"];
            /** @description Has the folder `bin`, with the agent's program. */
            layer: components["schemas"]["Layer"];
            /** @description The version that it is, which becomes pinned. The default is the one that sessions use. */
            version?: string | null;
        };
        /** @description A request to install an agent ahead of its first use. */
        AgentInstall: {
            /** @description Whether to install it even if a copy is stored. */
            force?: boolean;
            /** @description The name or id of the pool that installs it. The default is the built-in pool. */
            pool?: string | null;
            /** @description The version to pin, once it is installed. The default is the one that sessions use. */
            version?: string | null;
        };
        AgentKind: string;
        /** @description How an install that a runner was granted has ended. */
        AgentOutcome: {
            architecture: components["schemas"]["Architecture"];
            layer?: components["schemas"]["Layer"] | null;
            version: string;
        };
        /** @description A runner's request for its session's agent. */
        AgentQuery: {
            architecture: components["schemas"]["Architecture"];
            /** @description Whether the runner asks for the right to install it, if it is missing. */
            claim: boolean;
            /** @description Whether the server should delay its response while another session installs it. */
            wait: boolean;
        };
        /** @description The settings of an agent that can change between turns. An omitted one stays as it is. */
        AgentSettings: {
            /** @description A model's name or alias. For Claude Code, `default` is the model that it chooses. */
            model?: string | null;
            /** @description The permission mode, such as `plan`. Only Claude Code has `auto`. */
            permission_mode?: string | null;
        };
        /** @description Whether a runner can have a stored copy of an agent. */
        AgentState: {
            /** @enum {string} */
            grant: "ready";
            layer: components["schemas"]["Layer"];
        } | {
            /** @enum {string} */
            grant: "missing";
        } | {
            fallback?: components["schemas"]["InstalledAgent"] | null;
            /** @enum {string} */
            grant: "install";
            image?: components["schemas"]["ImageContent"] | null;
        };
        /** @description What a session may still spend on the model. */
        Allowance: {
            /** @description The error message that the agent gets once the amount is spent. */
            refusal: string;
            /**
             * Format: double
             * @description The remaining amount, in US dollars.
             */
            usd: number;
        };
        /** @description The user's answer to a prompt. */
        Answer: {
            /** @description Whether the agent may use the tool. */
            allow: boolean;
            /** @description The answer to each question, keyed by the question's text. */
            answers?: {
                [key: string]: string;
            };
            /** @description A message for the agent, if `allow` is false. */
            message?: string | null;
            /** @description The prompt's `request_id`. */
            request_id: string;
        };
        /** @description Why a request failed. */
        ApiError: {
            code: components["schemas"]["ErrorCode"];
            /**
             * @description The path of the request's field that was refused, such as `allow[2]` or
             *     `budget.max_cost_usd`. Absent if the error is not about one field.
             */
            field?: string;
            /**
             * @description What failed, why, and what to do next. The wording can change, so programs should use
             *     `code`.
             */
            message: string;
            type: components["schemas"]["ErrorKind"];
        };
        /** @description A registered GitHub App, without its secrets. */
        App: {
            client_id: string;
            host: components["schemas"]["HostRule"];
            /** @description The caller's GitHub login, if they have linked their account. */
            linked?: string | null;
            name: string;
            /** @description The App's page on GitHub, where it can be installed on repositories. */
            url: string;
        };
        /** @description The result of applying one declared environment or routine. */
        Applied: {
            change: components["schemas"]["Change"];
            /** @description The id of the environment or routine. */
            id: string;
            name: string;
            /**
             * @description The settings that change. Only a preview includes the values of variables, scripts and
             *     prompts. For a new record, only a preview lists the settings, compared with the defaults.
             */
            settings?: components["schemas"]["SettingChange"][];
        };
        /**
         * @description A CPU architecture, as `uname -m` names it.
         * @enum {string}
         */
        Architecture: "x86_64" | "aarch64";
        /** @description A session that a runner has claimed, with everything needed to start it. */
        Assignment: {
            checkpoint?: components["schemas"]["Checkpoint"] | null;
            /** @description The messages and exports that are waiting. */
            inbox: components["schemas"]["Inbox"];
            lease: components["schemas"]["Lease"];
            /**
             * Format: int64
             * @description How long the lease lasts after each renewal.
             */
            lease_period_ms: number;
            plan: components["schemas"]["Plan"];
            title: string;
            /** @description The session's page in the console. */
            url: string;
        };
        /** @description A file whose content is stored under its digest, by `PUT /v1/attachments/{digest}`. */
        Attachment: {
            /**
             * Format: int64
             * @description The file's size.
             */
            bytes: number;
            digest: components["schemas"]["Digest"];
            /** @description The file's name, without a folder. */
            name: string;
        };
        /**
         * @description What a session needs from its owner.
         * @enum {string}
         */
        Attention: "needs_input" | "failed" | "finished" | "working" | "none";
        /** @description One setting that a request changed. */
        AuditChange: {
            from: unknown;
            /** @description The setting's path, such as `ceilings.cpus`. */
            setting: string;
            to: unknown;
        };
        /** @description One request in the audit log. */
        AuditEntry: {
            /** @description The method and the route, as they appear in `/openapi.json`. */
            action: string;
            /** @description The settings that the request changed, with the same omissions as `detail`. */
            changes?: components["schemas"]["AuditChange"][];
            /**
             * @description What the request created or set. It never includes a secret, a prompt, a script or a
             *     variable's value.
             */
            detail: unknown;
            /** @description The entry's id. Ids sort by time. */
            id: string;
            /** @description The names that the ids in `path` and `changes` had at the time. */
            names?: {
                [key: string]: string;
            };
            /** @description The path that was requested. */
            path: string;
            /**
             * Format: int32
             * @description The response's HTTP status. Absent if the request was cut off, in which case it may or may
             *     not have taken effect.
             */
            status?: number | null;
            /** @description The entry as a sentence, for people. Its wording may change. */
            summary: string;
            /** Format: date-time */
            time: string;
            /** @description The user's email address. */
            user: string;
            user_id: components["schemas"]["UserId"];
            /**
             * @description How the request was authenticated: the id of a token, the id of the routine that was fired,
             *     or `oidc`.
             */
            via: string;
        };
        /**
         * @description The code that GitHub returns when a user authorises the App, and the PKCE verifier of that
         *     request.
         */
        Authorisation: {
            code: components["schemas"]["Secret"];
            code_verifier: components["schemas"]["Secret"];
            /** @description Whether GitHub sent the code to the console, and not to `berth github login`. */
            console?: boolean;
        };
        /** @description The start of a user's authorisation of an App from the console. */
        AuthorisationRequest: {
            /** @description Where GitHub sends the browser afterwards. The App must list it as a callback URL. */
            callback_url: string;
            code_verifier: components["schemas"]["Secret"];
            /** @description Where to send the browser. The caller adds a `state` to its query. */
            url: string;
        };
        /**
         * @description Settings for auto-fix, which starts a turn for failed checks and comments on the session's pull
         *     request.
         */
        AutoFix: {
            /**
             * @description The bots whose comments and reviews also start a turn.
             * @default []
             */
            bots: components["schemas"]["Bots"];
            /**
             * Format: int32
             * @description The maximum number of turns that auto-fix starts.
             * @default 5
             */
            max_attempts: number;
            /**
             * Format: double
             * @description The limit on the model's cost in those turns together, in US dollars. `null` removes the
             *     limit.
             * @default 25
             */
            max_cost_usd: number | null;
            /**
             * @description The message for each of those turns, instead of berth's default. The shell agent requires
             *     one.
             * @default null
             */
            prompt: string | null;
        };
        /** @description A session's auto-fix settings, and how much of its limits it has used. */
        AutoFixStatus: {
            /**
             * Format: int32
             * @description The turns started since auto-fix was last turned on.
             */
            attempts: number;
            /**
             * Format: double
             * @description The cost of those turns.
             */
            cost_usd: number;
            settings: components["schemas"]["AutoFix"];
        };
        /**
         * @description An AWS access key, without its secret. It signs for one service only, so that a sandbox cannot
         *     use it to get credentials from STS.
         */
        AwsKey: {
            access_key_id: string;
            region: string;
            service: string;
        };
        /** @description The settings for Amazon Bedrock. With only a region, `key` is a Bedrock API key. */
        Bedrock: {
            /** @description With this, `key` is the AWS secret access key. */
            access_key_id?: string | null;
            /** @description Whether to use the AWS role of the server's host. Only an owner may set it. */
            host_role?: boolean;
            region: string;
        };
        Binary: string;
        /**
         * @description The names of the bots that may start work. They must be listed because GitHub never reports
         *     write access for a bot.
         */
        Bots: string[];
        /** @description The limits of one session, over all its turns. */
        Budget: {
            /**
             * Format: double
             * @description The limit on the model's cost, in US dollars.
             * @default null
             */
            max_cost_usd: number | null;
            /**
             * Format: int64
             * @description The limit on the time spent in the state `running`.
             * @default null
             */
            max_time_secs: number | null;
        };
        /** @description Upper limits on the settings of members' own environments. */
        Ceilings: {
            /**
             * Format: double
             * @default null
             */
            cpus: number | null;
            /**
             * @description Hosts that no rule, credential or repository can allow. An entry without a port covers
             *     every port.
             * @default []
             */
            denied_hosts: components["schemas"]["HostRule"][];
            /**
             * @description Whether Docker is forbidden.
             * @default false
             */
            deny_docker: boolean;
            /**
             * Format: int64
             * @default null
             */
            disk_bytes: number | null;
            /**
             * @description The allowed images. An empty list allows all.
             * @default []
             */
            images: string[];
            /**
             * Format: int64
             * @default null
             */
            memory_bytes: number | null;
            /** @default null */
            network: components["schemas"]["NetworkLevel"] | null;
        };
        /** @description The list of all machines that a provider has for a pool. */
        Census: {
            /**
             * Format: int32
             * @description How long ago the list was fetched from the provider.
             */
            age_ms: number;
            machines: components["schemas"]["Machine"][];
        };
        /**
         * @description What applying a declaration does to an environment or routine.
         * @enum {string}
         */
        Change: "created" | "updated" | "unchanged";
        /** @description One file that the session added, changed, renamed or deleted. */
        ChangedFile: {
            /** Format: int32 */
            additions: number;
            /** Format: int32 */
            deletions: number;
            format: components["schemas"]["FileFormat"];
            /** @description Whether git's attributes mark it `linguist-generated` or `-diff`. */
            is_generated: boolean;
            new: components["schemas"]["FileVersion"] | null;
            old: components["schemas"]["FileVersion"] | null;
            /** @description The hunks of a unified diff. Bytes that are not UTF-8 become U+FFFD. */
            patch: string;
        };
        /** @description The same work as a session's diff. */
        Changes: {
            files: components["schemas"]["ChangedFile"][];
            /** @description False if the files may have changed since they were read, or were never read. */
            is_current: boolean;
            /** @description One notice for each group of changes that is omitted, with the reason. */
            left_out: string[];
        };
        /** @description A CI check or commit status on a pull request. */
        Check: {
            name: string;
            /**
             * @description GitHub's name for the status, such as `success`, `failure` or `in_progress`, on
             *     every kind of git host.
             */
            status: string;
            url: string;
        };
        /** @description A session's whole filesystem at one moment. */
        Checkpoint: {
            image: components["schemas"]["ImageContent"];
            /** @description The layers with the session's changes, lowest first. */
            layers: components["schemas"]["Layer"][];
            snapshot?: components["schemas"]["Layer"] | null;
        };
        /** @description The accounts that a user has connected, without their secrets. */
        Connections: {
            /** @description The kind of each git host. */
            git_forges: {
                [key: string]: components["schemas"]["Forge"];
            };
            /** @description The git hosts for which the user has stored a token. */
            git_hosts: string[];
            /** @description The stored user name for each git host that has one. */
            git_usernames: {
                [key: string]: string;
            };
            /** @description The git hosts for which the user has a webhook secret. */
            github_webhooks: string[];
            /** @description Whether the team has a model key, which serves users who have none. */
            has_team_model_key: boolean;
            model?: components["schemas"]["ModelScope"] | null;
            /** @description The stored model keys that this user may replace. */
            model_keys: components["schemas"]["ModelKey"][];
            /** @description The providers for which this user or the team has a key. */
            model_providers: components["schemas"]["Provider"][];
        };
        /** @description A connector, without its secrets. */
        Connector: {
            auth: components["schemas"]["ConnectorAuth"];
            /** @description Present if the user must sign in again. */
            error: string | null;
            name: string;
            /** @description The tools that the server offered when it was last tried. */
            server_tools: string[];
            /** @description The tools that sessions may call. If it is empty, they may use all that the server offers. */
            tools: string[];
            /** @description The server's URL. Its query is left out, because it may hold a key. */
            url: string;
        };
        /** @description What a proxy needs to call a connector. */
        ConnectorAccess: {
            /** @description The header for the token, if it is not a bearer token. */
            header?: string | null;
            /**
             * Format: int64
             * @description When to ask again.
             */
            renew_in_secs: number;
            token?: components["schemas"]["Secret"] | null;
            /** @description The allowed tools. If it is empty, every request is allowed. */
            tools: string[];
            url: components["schemas"]["Secret"];
        };
        /** @description A proxy's request for what it needs to call a connector. */
        ConnectorAccessRequest: {
            name: string;
            refused?: components["schemas"]["Digest"] | null;
        };
        /**
         * @description How berth authenticates to a connector's server.
         * @enum {string}
         */
        ConnectorAuth: "none" | "token" | "oauth";
        /** @description A request from a session to one of its connectors. */
        ConnectorCall: {
            /** @description The first 1,000 characters of the arguments' JSON. */
            arguments: string | null;
            connector: string;
            error: components["schemas"]["Failure"] | null;
            /** @description The MCP method, such as `tools/call`. It is empty if the request could not be read. */
            method: string;
            /** @description The tool, prompt or resource that the request names. */
            name: string | null;
        };
        /** @description A sign-in that waits for the user's browser. It is valid for 15 minutes. */
        ConnectorSignIn: {
            /** @description The sign-in's details, encrypted. Keep it until the browser returns. */
            flow: string;
            /** @description The `state` that the browser will return with. */
            state: string;
            /** @description The page to send the browser to. */
            url: string;
        };
        /** @description A request to finish a sign-in. */
        ConnectorSignInResult: {
            /** @description The `flow` of the sign-in. */
            flow: string;
            /** @description The query of the URL that the browser returned to, without the `?`. */
            query: components["schemas"]["Secret"];
        };
        /** @description A change to a connector. */
        ConnectorUpdate: {
            /** @description The tools that sessions may call. An empty list allows all that the server offers. */
            tools: string[];
        };
        /**
         * @description Unpacks a tar archive in the sandbox. The client sends frames, and the guest answers with
         *     the last frame.
         */
        CopyIn: {
            layout: components["schemas"]["Layout"];
            path: components["schemas"]["FilePath"];
        };
        /** @description Sends a file, link or folder as a tar archive, in frames. */
        CopyOut: {
            /** @description If `path` is a link, whether to send what it points to. */
            follow_link?: boolean;
            /** @description Whether to add up the files' sizes first, for a progress bar. */
            measure?: boolean;
            path: components["schemas"]["FilePath"];
        };
        /** @description A new user and their first token. The token is not shown again. */
        CreatedUser: {
            token: components["schemas"]["Secret"];
            user_id: components["schemas"]["UserId"];
        };
        /** @description The settings of a secret that the proxy adds to requests for some hosts. */
        Credential: components["schemas"]["CredentialKind"] & {
            /** @description The hosts whose requests get the credential. */
            hosts: components["schemas"]["HostRule"][];
            name: string;
            /** @description Only requests at or below this path get the credential. */
            path_prefix?: string | null;
            /** @description Whether the setup script's GET and HEAD requests also get the credential. */
            setup?: boolean;
        };
        /** @description How a request carries the secret. */
        CredentialKind: {
            header: string;
            /** @enum {string} */
            kind: "header";
            /** @description Text to put before the secret, followed by a space. May be empty. */
            prefix?: string;
        } | {
            /** @enum {string} */
            kind: "basic";
            username: string;
        } | {
            /** @enum {string} */
            kind: "query";
            parameter: string;
        } | (components["schemas"]["OAuthClient"] & {
            /** @enum {string} */
            kind: "oauth2";
        }) | (components["schemas"]["AwsKey"] & {
            /** @enum {string} */
            kind: "sigv4";
        });
        /** @description A credential together with its secret. */
        CredentialWithSecret: components["schemas"]["Credential"] & {
            secret: components["schemas"]["Secret"];
        };
        /** @description An agent that an owner has added. It speaks the Agent Client Protocol on stdin and stdout. */
        CustomAgent: {
            /**
             * @description The program and its arguments. The program is looked for in what the script installed, and
             *     then in the session's `PATH`.
             */
            command: string[];
            /** @description A bash script that installs it in `$BERTH_AGENT_DIR`. Without one, the image must have it. */
            install_script?: string | null;
            provider?: components["schemas"]["Provider"] | null;
        };
        /** @description The usage on one UTC day. */
        DailyUsage: {
            /** Format: double */
            cost_usd: number;
            /** Format: date-time */
            day: string;
            /** Format: double */
            sandbox_seconds: number;
        };
        /**
         * @description Whether the proxy allowed a connection or request.
         * @enum {string}
         */
        Decision: "allowed" | "denied";
        /** @description The content of `berth.yaml`. */
        Declarations: {
            /** @default [] */
            environments: components["schemas"]["EnvironmentSpec"][];
            /** @default [] */
            routines: components["schemas"]["RoutineSpec"][];
        };
        /** @description A credential that was created with a token, and is revoked together with that token. */
        Dependent: {
            /** @description The id of the token, the routine or the pool secret. */
            id: string;
            kind: components["schemas"]["DependentKind"];
            /** @description The name of the token, the routine or the pool. */
            name: string;
        };
        /**
         * @description The kind of a credential that was created with a token.
         * @enum {string}
         */
        DependentKind: "api" | "browser" | "link" | "routine_token" | "pool_secret";
        Digest: string;
        /** @description The settings that the team's ceilings can lower, as they apply to one environment. */
        Effective: {
            /** @description The rules of `allow` that no ceiling overrides. */
            allow: components["schemas"]["HostRule"][];
            allow_model_fetch: boolean;
            /**
             * @description Whether the environment may name its own hosts, in `allow` or in a credential. If it may
             *     not, its credentials are not used.
             */
            allows_custom_hosts: boolean;
            ceilings: components["schemas"]["Ceilings"];
            /** Format: double */
            cpus: number;
            /** Format: int64 */
            disk_bytes?: number | null;
            docker?: boolean;
            /** Format: int64 */
            memory_bytes: number;
            network: components["schemas"]["NetworkLevel"];
            /** @description Why a setting does not apply as it was saved, by the setting's name. */
            reasons: {
                [key: string]: string;
            };
        };
        /** @description One decision of the proxy, on a tunnelled connection or on an inspected request. */
        EgressRecord: {
            connector?: components["schemas"]["ConnectorCall"] | null;
            decision: components["schemas"]["Decision"];
            host: components["schemas"]["Host"];
            /** @description For a denial, the message that the client received. */
            message?: string | null;
            /** Format: int32 */
            port: number;
            /** @description The rule that decided. */
            rule: string;
            /** Format: date-time */
            time: string;
        };
        /** @description A stored environment. */
        Environment: components["schemas"]["EnvironmentSpec"] & {
            archived: boolean;
            /** Format: date-time */
            created_at: string;
            /** @description Whether the caller's sessions use this environment when they name none. */
            default: boolean;
            effective?: components["schemas"]["Effective"] | null;
            id: components["schemas"]["EnvironmentId"];
            owner_id: components["schemas"]["UserId"];
            used_by?: components["schemas"]["UsedBy"] | null;
        };
        /** @description An environment with its credentials, snapshots and trusted hosts. */
        EnvironmentDetail: components["schemas"]["Environment"] & {
            credentials: components["schemas"]["Credential"][];
            /**
             * Format: int64
             * @description The disk limit that applies if `disk_bytes` is not set. Present only for the built-in
             *     runner, because the server does not know the size of other runners' disks.
             */
            default_disk_bytes?: number | null;
            /** @description The caller's snapshots that have not expired, newest first. */
            snapshots: components["schemas"]["SnapshotSummary"][];
            trusted?: components["schemas"]["TrustedHosts"] | null;
        };
        EnvironmentId: string;
        /** @description An environment's configuration. Only `name` is required. */
        EnvironmentSpec: {
            /**
             * @description The agent for sessions that do not choose one.
             * @default claude
             */
            agent: components["schemas"]["AgentKind"];
            /**
             * @description The allowed hosts. With the network level `trusted`, they are added to the trusted list.
             * @default []
             */
            allow: components["schemas"]["HostRule"][];
            /**
             * @description Whether the agent may ask the model's servers to fetch URLs for it, at network levels below
             *     `full`.
             * @default false
             */
            allow_model_fetch: boolean;
            /**
             * @description Paths or globs in the repositories. The snapshot is rebuilt when their content changes.
             * @default []
             */
            cache_key_files: string[];
            /**
             * @description The shell command that runs the first repository's tests. The agent is told of it.
             * @default null
             */
            check: string | null;
            /**
             * Format: int32
             * @description How many commits of each branch to clone. The default is the whole history.
             * @default null
             */
            clone_depth: number | null;
            /**
             * @description Whether commits get a trailer that links to their session.
             * @default true
             */
            commit_trailer: boolean;
            /**
             * @description The connectors that its sessions get, by name. Each user's own are used.
             * @default []
             */
            connectors: string[];
            /**
             * Format: double
             * @description The sandbox's CPU limit, in cores.
             * @default 4
             */
            cpus: number;
            /**
             * @description Sessions use the first repository's dev container. This is the path of its
             *     `devcontainer.json`, or of a folder to look for one in. `.` is the repository's root.
             * @default null
             */
            devcontainer: string | null;
            /**
             * Format: int64
             * @description The sandbox's disk limit. The default is a third of the runner's disk, up to 100 GiB.
             * @default null
             */
            disk_bytes: number | null;
            /**
             * @description Whether sessions can run Docker. In a container, that lets them use more of the host's
             *     kernel.
             * @default false
             */
            docker: boolean;
            /**
             * Format: int64
             * @description How long a session may be idle before it is suspended.
             * @default 1800
             */
            idle_timeout_secs: number;
            /**
             * @description The name of the image that sandboxes start from.
             * @default default
             */
            image: string;
            /**
             * @description Whether the network level `custom` also allows the trusted list.
             * @default false
             */
            include_trusted: boolean;
            /** @default needed */
            inspect: components["schemas"]["Inspect"];
            /**
             * Format: int64
             * @description The sandbox's memory limit.
             * @default 17179869184
             */
            memory_bytes: number;
            /** @default  */
            name: string;
            /** @default trusted */
            network: components["schemas"]["NetworkLevel"];
            /**
             * @description The id or name of the pool that runs its sessions. The default is the built-in pool.
             * @default null
             */
            pool: string | null;
            /**
             * @description Patterns for branches that a session may push besides its own. `*` matches any characters.
             * @default []
             */
            push_branches: string[];
            /**
             * @description Set this if the setup script writes only to `/workspace` and `/root`. A sidecar pod caches
             *     the script's result only if this is set.
             * @default false
             */
            setup_in_volumes: boolean;
            /**
             * @description A bash script that runs after checkout. Its result is cached as a snapshot.
             * @default null
             */
            setup_script: string | null;
            /**
             * Format: int64
             * @description The timeout for checkout, for the setup script and for the start script, each counted
             *     separately.
             * @default 1800
             */
            setup_timeout_secs: number;
            /**
             * @description Whether every user may start sessions in this environment.
             * @default false
             */
            shared: boolean;
            /**
             * @description Set this to install nothing when there is no setup script. Otherwise berth detects each
             *     repository's toolchains and dependencies, and installs those.
             * @default false
             */
            skip_detection: boolean;
            /**
             * @description A bash script that runs each time a sandbox starts.
             * @default null
             */
            start_script: string | null;
            /**
             * @description Environment variables for the sandbox.
             * @default {}
             */
            variables: {
                [key: string]: string;
            };
            /**
             * Format: int64
             * @description Increases with each change. A write that carries an older version fails with 409.
             * @default null
             */
            version: number | null;
        };
        /** @description The body of every error response. */
        ErrorBody: {
            error: components["schemas"]["ApiError"];
            /** @enum {string} */
            type: "error";
        };
        /**
         * @description Why something failed. New codes may be added.
         *
         *     - `invalid_request`: A value, flag or request body is not valid.
         *     - `unauthenticated`: The request has no token, or its token is wrong, expired or revoked.
         *     - `forbidden`: The caller may not do this.
         *     - `not_found`: There is no such route or resource.
         *     - `conflict`: The resource is not in a state that allows this.
         *     - `too_large`: A request, file or message is over its size limit.
         *     - `rate_limited`: Too many requests. `Retry-After` says when to try again.
         *     - `server_disk_full`: The server's disk is full or nearly so.
         *     - `internal_error`: The server failed. Its log has the cause.
         *     - `route_not_found`: The API has no route with this path.
         *     - `method_not_allowed`: The route does not take this HTTP method.
         *     - `invalid_json`: The request's body is not well-formed JSON.
         *     - `unknown_server_name`: The server does not answer to the host name in the request.
         *     - `version_conflict`: The record changed after it was read, so nothing was saved. Read it and try again.
         *     - `session_archived`: The session was archived.
         *     - `session_not_found`: There is no such session, or it is private to another user.
         *     - `session_failed`: The session has failed. Its own `code` says why.
         *     - `session_stopping`: The session is storing its files before it ends.
         *     - `invalid_session_state`: The session's state, or its kind, does not allow this request.
         *     - `session_queue_full`: Too many messages or exports are waiting in the session. Try again when one is done.
         *     - `turn_not_current`: The turn does not exist, or is waiting behind another turn.
         *     - `message_not_queued`: The message cannot be edited or withdrawn: its turn has started, it was withdrawn, or no person sent it.
         *     - `prompt_not_open`: The agent's prompt has already been answered or withdrawn.
         *     - `no_checkpoint`: The session has no checkpoint for this turn.
         *     - `nothing_to_export`: The session has no such repository, conversation or files to export.
         *     - `idempotency_key_reused`: The `Idempotency-Key` was already used for a different request.
         *     - `model_key_missing`: The agent needs a model key, and none is stored.
         *     - `model_key_invalid`: The provider refused the model key, so it was not stored.
         *     - `model_unsupported`: The agent, the provider and the model cannot work together.
         *     - `agent_unsupported`: The session's agent cannot do what was asked.
         *     - `repository_unreadable`: The git host did not let the server read the repository.
         *     - `pull_request_unreadable`: The repository can be read, but the pull request cannot.
         *     - `branch_not_allowed`: A session cannot push to this branch or pull request.
         *     - `pull_request_failed`: The git host did not open the pull request.
         *     - `attachment_not_found`: The session has no attachment with this digest.
         *     - `upload_missing`: The request names an upload that was never stored, or has expired.
         *     - `upload_corrupt`: The upload was cut short, or does not match its digest. Send it again.
         *     - `upload_expired`: The session's upload has been deleted, so the session cannot be retried.
         *     - `repository_attached`: The session already has that repository, or is about to add it.
         *     - `server_stopping`: The server began to shut down during the request.
         *     - `upgrade_required`: The request is not a WebSocket upgrade, usually because a proxy removed its headers.
         *     - `session_not_running`: The session has no sandbox at the moment, and this request does not wake it.
         *     - `tunnel_unavailable`: The server has no connection to the session's sandbox, and could not get one.
         *     - `runner_too_old`: The session's runner is too old for this request.
         *     - `stream_limit_reached`: The session or the user has too many open streams.
         *     - `stream_cut`: The connection to the session was lost. Opening another may work.
         *     - `port_not_listening`: Nothing in the sandbox accepts connections on this port.
         *     - `file_not_found`: The file or folder does not exist.
         *     - `copy_failed`: A file could not be read, listed or written. The message names it.
         *     - `preview_not_found`: There is no such preview, or it is private to another user.
         *     - `previews_not_set_up`: The server has no domain for previews.
         *     - `command_not_found`: The command is not installed in the session, or is not in its `PATH`.
         *     - `command_not_executable`: The command is in the session, but cannot be run.
         *     - `shell_not_found`: The session has no such shell, or the shell has ended.
         *     - `shell_limit_reached`: The session has as many shells as it may.
         *     - `stale_lease`: The runner's lease on the session has ended.
         *     - `pool_not_found`: There is no such pool.
         *     - `pool_secret_not_found`: The pool has no such secret.
         *     - `order_not_found`: The pool has no such work order.
         *     - `order_already_used`: The work order has already registered a runner.
         *     - `session_not_queued`: The session is not in the pool's queue.
         *     - `unsupported_isolation`: The pool's isolation does not support this runner, setting or request.
         *     - `server_too_old`: The runner or orchestrator is newer than the server. Upgrade the server first.
         *     - `layer_not_found`: The layer is not stored, or the session may not read it.
         *     - `environment_not_found`: There is no such environment, or it is private to another user.
         *     - `environment_archived`: The environment is archived.
         *     - `environment_in_use`: A session, routine or pool still uses the environment.
         *     - `ceiling_exceeded`: A member's private environment exceeds one of the team's ceilings.
         *     - `image_not_found`: There is no such image, or it serves only another pool.
         *     - `unknown_agent`: No agent has this name.
         *     - `credential_not_found`: The environment has no such credential.
         *     - `name_taken`: An environment, credential, routine, webhook, pool or user already has this name.
         *     - `connector_not_found`: The user has no connector with this name.
         *     - `connector_failed`: The connector's server could not be reached, or did not answer like an MCP server.
         *     - `connector_token_refused`: The connector's server refused its token, or needs one.
         *     - `connector_sign_in_failed`: The connector's OAuth sign-in could not be begun or finished.
         *     - `connector_signed_out`: The connector's OAuth tokens no longer work, so its owner must sign in again.
         *     - `connector_tool_denied`: The connector's list of tools does not allow this request.
         *     - `owner_role_required`: Only a user with the role `owner` may do this.
         *     - `session_read_only`: The session is shared read-only, and only its owner may do this.
         *     - `user_not_found`: There is no such user.
         *     - `user_disabled`: The user is disabled.
         *     - `user_has_tokens`: The other user still has a token, so a new one must replace it.
         *     - `first_owner_protected`: The first owner cannot be demoted or disabled, or have their tokens replaced.
         *     - `token_not_found`: The caller has no such token.
         *     - `token_chain_too_long`: The token is at the end of the longest allowed chain of tokens, and can make no more.
         *     - `git_token_refused`: The git host refused the token, so it was not stored.
         *     - `connection_not_found`: There is no such git token, model key, GitHub link or webhook secret to remove.
         *     - `routine_not_found`: There is no such routine, or it belongs to another user.
         *     - `routine_paused`: The routine is paused.
         *     - `run_in_progress`: The routine's last run has not finished, and its runs may not overlap.
         *     - `session_deleted`: The run was cancelled because its session was deleted.
         *     - `sender_not_allowed`: The account that caused the event may not trigger the routine.
         *     - `webhook_not_found`: There is no such webhook.
         *     - `webhook_failed`: The webhook's server could not be reached, or did not accept the notification.
         *     - `invalid_signature`: A webhook from a git host is not signed with the stored secret.
         *     - `cannot_push`: The session has no repository that it can push to.
         *     - `pull_request_not_found`: The session has no pull request.
         *     - `pull_request_not_open`: The session's branch has no open pull request.
         *     - `pull_request_exists`: The session's pull request is already open.
         *     - `auto_fix_off`: Auto-fix is off for the session.
         *     - `github_app_not_found`: No GitHub App is set up for this host.
         *     - `github_app_failed`: Setting up the GitHub App, or linking an account to it, failed at GitHub.
         *     - `github_not_found`: GitHub has no such repository or resource, or the repository has moved.
         *     - `github_forbidden`: GitHub refused the user's token.
         *     - `github_rate_limited`: GitHub's rate limit was reached. `Retry-After` says when it ends.
         *     - `github_unavailable`: GitHub could not be reached, or failed. Try again.
         *     - `forge_unsupported`: This needs a forge's API, and berth uses only git on the repository's host.
         *     - `forge_not_found`: GitLab, Gitea or Forgejo has no such repository or resource, or the repository has moved.
         *     - `forge_forbidden`: GitLab, Gitea or Forgejo refused the user's token.
         *     - `forge_rate_limited`: The rate limit of GitLab, Gitea or Forgejo was reached. `Retry-After` says when it ends.
         *     - `forge_unavailable`: GitLab, Gitea or Forgejo could not be reached, or failed. Try again.
         *     - `cost_limit_reached`: The session, its owner or its routine has spent its limit on cost.
         *     - `daily_cost_limit_reached`: The user or the routine has spent its daily budget, so no turn starts before 00:00 UTC.
         *     - `concurrency_limit_reached`: The user or the routine has reached its limit on concurrent sessions.
         *     - `run_limit_reached`: The routine has reached its limit on runs in an hour.
         *     - `attempt_limit_reached`: Auto-fix has reached its limit on attempts.
         *     - `time_limit_reached`: The session has run for as long as its limit allows.
         *     - `log_limit_reached`: The session's event log has reached its size limit.
         *     - `prompt_limit_reached`: The agent has too many unanswered prompts.
         *     - `layer_limit_reached`: A session's stored files, or a user's uploads, would pass `--layer-limit`.
         *     - `queue_timeout`: No runner took the session within 24 hours.
         *     - `start_timeout`: The session took too long to start.
         *     - `runner_lost`: The session lost its runner three times while starting.
         *     - `pool_deleted`: The session's pool was deleted.
         *     - `wrong_isolation`: The session needs a runner with another kind of isolation.
         *     - `image_failed`: The image could not be pulled, built or unpacked.
         *     - `checkout_failed`: A repository could not be checked out.
         *     - `setup_script_failed`: The environment's setup script failed or timed out.
         *     - `snapshot_failed`: The setup script's result could not be saved as a snapshot.
         *     - `docker_failed`: Docker could not be installed, or did not start.
         *     - `devcontainer_invalid`: The repository's `devcontainer.json` is missing, or cannot be used.
         *     - `devcontainer_build_failed`: The dev container's image could not be pulled or built.
         *     - `devcontainer_command_failed`: A lifecycle command of the dev container, or the start of its services, failed or timed out.
         *     - `start_script_failed`: The environment's start script failed or timed out.
         *     - `resume_failed`: The session's last checkpoint could not be restored.
         *     - `agent_not_found`: The agent's program is not installed on the runner.
         *     - `agent_install_failed`: berth could not install the agent.
         *     - `agent_start_failed`: The agent, or the operator's wrapper around it, did not start.
         *     - `settings_refused`: The runner refuses the repository's agent settings.
         *     - `sandbox_failed`: The sandbox, or the process that supervises it, failed.
         *     - `runner_failed`: The runner failed for a reason of its own, such as a full disk.
         *     - `interrupted`: The turn was interrupted while it ran.
         *     - `interrupted_before_start`: The turn was interrupted before it started.
         *     - `message_withdrawn`: The message was withdrawn before its turn started.
         *     - `command_failed`: The shell command exited with a status other than 0.
         *     - `agent_failed`: The agent reported an error, or exited during the turn.
         *     - `model_key_refused`: The model API refused the stored key.
         *     - `out_of_memory`: The sandbox ran out of memory.
         *     - `sandbox_limit_reached`: The sandbox reached its limit on disk space, files or processes.
         *     - `sandbox_stopped`: The sandbox or its runner stopped during the turn.
         *     - `push_failed`: The turn's work could not be committed and pushed.
         *     - `checkpoint_failed`: The session's files could not be stored.
         *     - `events_refused`: The session's events could not be stored.
         *     - `attachment_failed`: A message's attachments could not be put in the session, so the agent did not get it.
         *     - `export_failed`: A diff, bundle or conversation could not be read from the session.
         *     - `egress_denied`: The environment's network rules do not allow a connection or request.
         *     - `server_unreachable`: The command could not connect to the server.
         *     - `unexpected_response`: Something other than a berth server answered, such as a proxy.
         *     - `invalid_arguments`: A command's flags, arguments or environment variables are missing, wrong or in conflict.
         *     - `file_unreadable`: A local file is missing or cannot be read.
         *     - `invalid_file`: A local file has a mistake in it, such as an unknown key in `berth.yaml`.
         *     - `file_exists`: The command would overwrite a local file.
         *     - `not_signed_in`: The command has no server to use, or no token for it.
         *     - `browser_flow_failed`: A step in the browser was refused or timed out.
         *     - `cancelled`: The user declined a confirmation, or pressed Ctrl-C to stop waiting.
         *     - `confirmation_required`: The command needs the user's agreement, and has no terminal to ask on.
         *     - `ambiguous_session`: More than one session matches.
         *     - `not_a_git_checkout`: The folder is not in a git checkout.
         *     - `git_failed`: git is missing or failed on this machine.
         *     - `uncommitted_changes`: The local checkout has uncommitted changes that the command would overwrite.
         *     - `wrong_repository`: The session does not work on the local checkout's repository.
         *     - `branch_conflict`: The session's branch has other commits locally, or is checked out in another work tree.
         *     - `server_failed`: The server on this machine could not start, keep running or stop.
         *     - `server_running`: The command cannot run while the data folder's server is running.
         *     - `listen_failed`: The command could not listen on an address, usually because the port is in use.
         *     - `service_failed`: The systemd service could not be installed or removed.
         *     - `host_check_failed`: `doctor` found a problem that stops sessions from running.
         *     - `backup_failed`: `berth backup` could not write the backup.
         *     - `restore_failed`: `berth restore` refused the backup or could not restore it.
         *     - `migration_failed`: `berth migrate` could not copy the data.
         *     - `spawn_failed`: `berth spawn-runner` could not start a runner in Kubernetes or on EC2.
         *     - `local_error`: Something else failed on this machine, such as writing a file. The message has the cause.
         *     - `unknown`: A failure that berth 0.1.0 stored. It had no codes.
         * @enum {string}
         */
        ErrorCode: "invalid_request" | "unauthenticated" | "forbidden" | "not_found" | "conflict" | "too_large" | "rate_limited" | "server_disk_full" | "internal_error" | "route_not_found" | "method_not_allowed" | "invalid_json" | "unknown_server_name" | "version_conflict" | "session_archived" | "session_not_found" | "session_failed" | "session_stopping" | "invalid_session_state" | "session_queue_full" | "turn_not_current" | "message_not_queued" | "prompt_not_open" | "no_checkpoint" | "nothing_to_export" | "idempotency_key_reused" | "model_key_missing" | "model_key_invalid" | "model_unsupported" | "agent_unsupported" | "repository_unreadable" | "pull_request_unreadable" | "branch_not_allowed" | "pull_request_failed" | "attachment_not_found" | "upload_missing" | "upload_corrupt" | "upload_expired" | "repository_attached" | "server_stopping" | "upgrade_required" | "session_not_running" | "tunnel_unavailable" | "runner_too_old" | "stream_limit_reached" | "stream_cut" | "port_not_listening" | "file_not_found" | "copy_failed" | "preview_not_found" | "previews_not_set_up" | "command_not_found" | "command_not_executable" | "shell_not_found" | "shell_limit_reached" | "stale_lease" | "pool_not_found" | "pool_secret_not_found" | "order_not_found" | "order_already_used" | "session_not_queued" | "unsupported_isolation" | "server_too_old" | "layer_not_found" | "environment_not_found" | "environment_archived" | "environment_in_use" | "ceiling_exceeded" | "image_not_found" | "unknown_agent" | "credential_not_found" | "name_taken" | "connector_not_found" | "connector_failed" | "connector_token_refused" | "connector_sign_in_failed" | "connector_signed_out" | "connector_tool_denied" | "owner_role_required" | "session_read_only" | "user_not_found" | "user_disabled" | "user_has_tokens" | "first_owner_protected" | "token_not_found" | "token_chain_too_long" | "git_token_refused" | "connection_not_found" | "routine_not_found" | "routine_paused" | "run_in_progress" | "session_deleted" | "sender_not_allowed" | "webhook_not_found" | "webhook_failed" | "invalid_signature" | "cannot_push" | "pull_request_not_found" | "pull_request_not_open" | "pull_request_exists" | "auto_fix_off" | "github_app_not_found" | "github_app_failed" | "github_not_found" | "github_forbidden" | "github_rate_limited" | "github_unavailable" | "forge_unsupported" | "forge_not_found" | "forge_forbidden" | "forge_rate_limited" | "forge_unavailable" | "cost_limit_reached" | "daily_cost_limit_reached" | "concurrency_limit_reached" | "run_limit_reached" | "attempt_limit_reached" | "time_limit_reached" | "log_limit_reached" | "prompt_limit_reached" | "layer_limit_reached" | "queue_timeout" | "start_timeout" | "runner_lost" | "pool_deleted" | "wrong_isolation" | "image_failed" | "checkout_failed" | "setup_script_failed" | "snapshot_failed" | "docker_failed" | "devcontainer_invalid" | "devcontainer_build_failed" | "devcontainer_command_failed" | "start_script_failed" | "resume_failed" | "agent_not_found" | "agent_install_failed" | "agent_start_failed" | "settings_refused" | "sandbox_failed" | "runner_failed" | "interrupted" | "interrupted_before_start" | "message_withdrawn" | "command_failed" | "agent_failed" | "model_key_refused" | "out_of_memory" | "sandbox_limit_reached" | "sandbox_stopped" | "push_failed" | "checkpoint_failed" | "events_refused" | "attachment_failed" | "export_failed" | "egress_denied" | "server_unreachable" | "unexpected_response" | "invalid_arguments" | "file_unreadable" | "invalid_file" | "file_exists" | "not_signed_in" | "browser_flow_failed" | "cancelled" | "confirmation_required" | "ambiguous_session" | "not_a_git_checkout" | "git_failed" | "uncommitted_changes" | "wrong_repository" | "branch_conflict" | "server_failed" | "server_running" | "listen_failed" | "service_failed" | "host_check_failed" | "backup_failed" | "restore_failed" | "migration_failed" | "spawn_failed" | "local_error" | "unknown";
        /**
         * @description The broad class of an API error. It determines the HTTP status.
         * @enum {string}
         */
        ErrorKind: "invalid_request_error" | "authentication_error" | "permission_error" | "not_found_error" | "conflict_error" | "request_too_large" | "rate_limit_error" | "stale_lease_error" | "disk_full_error" | "api_error";
        /**
         * @description Something that happened in a session. New types may be added, so ignore those that you do not
         *     know.
         */
        Event: {
            /** @description The files that came with the text. */
            attachments?: components["schemas"]["Attachment"][];
            origin?: components["schemas"]["Origin"] | null;
            settings?: components["schemas"]["AgentSettings"] | null;
            stdin?: components["schemas"]["Binary"] | null;
            text: string;
            /** Format: int32 */
            turn: number;
            /** @enum {string} */
            type: "message";
        } | {
            text: string;
            /** Format: int32 */
            turn: number;
            /** @enum {string} */
            type: "message_edited";
        } | {
            /** Format: int32 */
            turn: number;
            /** @enum {string} */
            type: "message_withdrawn";
        } | {
            settings: components["schemas"]["AgentSettings"];
            /** @enum {string} */
            type: "settings_changed";
        } | {
            /**
             * Format: int32
             * @description The turn to end. If absent, whatever the agent or berth is doing between turns is
             *     ended.
             */
            turn?: number | null;
            /** @enum {string} */
            type: "interrupt";
        } | (components["schemas"]["Answer"] & {
            /** @enum {string} */
            type: "answer";
        }) | {
            /** @enum {string} */
            type: "suspend";
        } | {
            reason: string;
            /** @enum {string} */
            type: "yield";
        } | {
            /** @description The state that follows: `suspended`, `failed` or `archived`. */
            becomes: components["schemas"]["State"];
            code?: components["schemas"]["ErrorCode"] | null;
            reason: string;
            /** @enum {string} */
            type: "stopping";
        } | {
            export: components["schemas"]["Export"];
            /** Format: int64 */
            id: number;
            /** @enum {string} */
            type: "export";
        } | {
            /**
             * @description Whether the sandbox is the one that a failed setup script left. Nothing done there is
             *     stored, and the session stays `failed`.
             */
            failed_setup?: boolean;
            /** @enum {string} */
            type: "woken";
        } | {
            reason: string;
            /** @enum {string} */
            type: "waiting";
        } | {
            /**
             * Format: int64
             * @description The lease's number. It increases with each claim.
             */
            epoch: number;
            runner: string;
            /** @enum {string} */
            type: "claimed";
        } | {
            reason: string;
            /** @enum {string} */
            type: "requeued";
        } | {
            code: components["schemas"]["ErrorCode"];
            reason: string;
            /** Format: int32 */
            turn: number;
            /** @enum {string} */
            type: "turn_lost";
        } | {
            reason: string;
            /** @enum {string} */
            type: "suspended";
        } | {
            from: components["schemas"]["SessionId"];
            /**
             * Format: int64
             * @description The number of the last event of `from` that is part of this session's history.
             */
            last_event?: number | null;
            /** Format: int32 */
            turn?: number | null;
            /** @enum {string} */
            type: "forked";
        } | {
            code: components["schemas"]["ErrorCode"];
            /** @description What failed, why, and what to do next. */
            message: string;
            /** @enum {string} */
            type: "failed";
        } | {
            /** @enum {string} */
            type: "retried";
        } | {
            /** @enum {string} */
            type: "archived";
        } | {
            /** @enum {string} */
            type: "unarchived";
        } | {
            code: components["schemas"]["ErrorCode"];
            /** @description What failed, why, and what to do next. */
            message: string;
            /** @enum {string} */
            type: "limit_reached";
        } | {
            code?: components["schemas"]["ErrorCode"] | null;
            message: string;
            on: boolean;
            /** @enum {string} */
            type: "auto_fix";
        } | {
            name: components["schemas"]["StepName"];
            /** @enum {string} */
            type: "step_started";
        } | {
            label: string;
            name: components["schemas"]["StepName"];
            /** Format: int32 */
            percent?: number | null;
            /** @enum {string} */
            type: "step_progress";
        } | {
            name: components["schemas"]["StepName"];
            text: string;
            /** @enum {string} */
            type: "step_output";
        } | (components["schemas"]["Step"] & {
            /** @enum {string} */
            type: "step_finished";
        }) | {
            /** @enum {string} */
            type: "failed_setup_kept";
        } | {
            /** @enum {string} */
            type: "ready";
        } | {
            /** @description Up to 20 of them. A folder stands for files that were removed from it. */
            paths: string[];
            /** @enum {string} */
            type: "files_changed";
        } | {
            /** Format: int32 */
            turn: number;
            /** @enum {string} */
            type: "turn_started";
        } | {
            bytes?: components["schemas"]["Binary"] | null;
            text: string;
            /** @enum {string} */
            type: "output";
        } | {
            text: string;
            /** @enum {string} */
            type: "thinking";
        } | {
            permission_mode: string;
            /** @enum {string} */
            type: "mode_changed";
        } | {
            id: string;
            input: unknown;
            /** @description For a subagent's call, the `id` of the call that started the subagent. */
            parent?: string | null;
            tool: string;
            /** @enum {string} */
            type: "tool_use";
        } | {
            id: string;
            /** @description The images that the tool returned, such as a screenshot. */
            images?: components["schemas"]["Attachment"][];
            is_error: boolean;
            text: string;
            /** @enum {string} */
            type: "tool_result";
        } | (components["schemas"]["Prompt"] & {
            /** @enum {string} */
            type: "prompt";
        }) | {
            request_id: string;
            /** @enum {string} */
            type: "prompt_withdrawn";
        } | {
            /** @enum {string} */
            type: "checkpointing";
        } | {
            /** Format: int64 */
            bytes: number;
            /** Format: int64 */
            ms: number;
            /** @enum {string} */
            type: "checkpointed";
        } | {
            code: components["schemas"]["ErrorCode"];
            /** @description What failed, why, and what to do next. */
            message: string;
            /** @enum {string} */
            type: "checkpoint_failed";
        } | (components["schemas"]["TurnOutcome"] & {
            /** @enum {string} */
            type: "turn_finished";
        }) | {
            text: string;
            /** @enum {string} */
            type: "git_output";
        } | {
            directory: string;
            repository: components["schemas"]["Repository"];
            /** @enum {string} */
            type: "repository_added";
        } | {
            /** @description The index of the pull request's repository in the session's `repositories`. */
            repository?: number;
            /** @enum {string} */
            type: "pull_request";
            url: string;
        } | {
            code?: components["schemas"]["ErrorCode"] | null;
            digest?: components["schemas"]["Digest"] | null;
            error?: string | null;
            /** Format: int64 */
            id: number;
            /** @description One notice for each group of changes that the export omits, with the reason. */
            left_out?: string[];
            /** @enum {string} */
            type: "exported";
        } | {
            /** @enum {string} */
            type: "background_started";
        } | {
            /** @enum {string} */
            type: "background_finished";
        } | {
            running: boolean;
            /** @enum {string} */
            type: "background_jobs";
        } | {
            code: components["schemas"]["ErrorCode"];
            host: components["schemas"]["Host"];
            message: string;
            /** Format: int32 */
            port: number;
            /** @enum {string} */
            type: "egress_denied";
        } | (components["schemas"]["ConnectorCall"] & {
            /** @enum {string} */
            type: "connector_call";
        }) | {
            message: string;
            /** @enum {string} */
            type: "notice";
        } | {
            data: unknown;
            /** @enum {string} */
            type: "agent";
        } | {
            /** @enum {string} */
            type: "unknown";
        };
        /** @description A command to run. It is hung up if its stream ends first. */
        Exec: {
            /**
             * @description The program and its arguments. If it is empty, the user's shell runs.
             * @default []
             */
            argv: string[];
            /**
             * @description The working directory. A relative one starts in the agent's.
             * @default null
             */
            directory: string | null;
            /**
             * @description Whether the client sends input.
             * @default false
             */
            stdin: boolean;
            /** @default null */
            terminal: components["schemas"]["Terminal"] | null;
        };
        /** @description What to export from a session's files. */
        Export: {
            /** @enum {string} */
            kind: "diff";
        } | {
            /** @enum {string} */
            kind: "changes";
        } | {
            checkout: number;
            /** @enum {string} */
            kind: "bundle";
        } | {
            /** @enum {string} */
            kind: "conversation";
        };
        /** @description Why a session, turn or command failed: a code for programs, and a message for people. */
        Failure: {
            code: components["schemas"]["ErrorCode"];
            /** @description What failed, why, and what to do next. */
            message: string;
        };
        /**
         * @description What made a run fail.
         * @enum {string}
         */
        Fault: "berth" | "setup" | "agent" | "limit";
        /** @description How berth receives one repository's events. */
        Feed: {
            /** @description Why the last poll failed. */
            error?: string | null;
            /** @description Whether berth polls for events. It does until a webhook delivers one for this repository. */
            polled: boolean;
            repository: components["schemas"]["Repository"];
        };
        /** @description One entry of a folder. */
        FileEntry: {
            kind: components["schemas"]["FileKind"];
            link?: components["schemas"]["FilePath"] | null;
            /** Format: date-time */
            modified_at?: string | null;
            /** @description A byte that is not UTF-8 appears as U+0000 and two hexadecimal digits. */
            name: components["schemas"]["FilePath"];
            /**
             * Format: int64
             * @description In bytes.
             */
            size: number;
        };
        /**
         * @description Whether a change can be shown line by line.
         * @enum {string}
         */
        FileFormat: "text" | "binary" | "too_large";
        /**
         * @description What a folder's entry is. A link has the kind of what it points to.
         * @enum {string}
         */
        FileKind: "folder" | "file" | "other";
        FilePath: string;
        /** @description A file before or after the session's work. */
        FileVersion: {
            /** Format: int64 */
            bytes: number;
            /** @description Whether `/v1/sessions/{id}/changes/{object}` has the content. */
            has_content: boolean;
            /**
             * Format: int32
             * @description 0 unless the file is text and its content changed.
             */
            lines: number;
            /** @description Git's mode in octal: `100644`, `100755`, `120000` for a link or `160000` for a submodule. */
            mode: string;
            /** @description The id of git's blob, or of a submodule's commit. */
            object: string;
            /**
             * @description With several repositories, it starts with `<owner>/<name>/`. A byte that is not UTF-8 is
             *     written as `\xNN`.
             */
            path: string;
        };
        /** @description A request to start a run. */
        Fire: {
            /** @description Up to 65,536 characters, which the agent gets as data. */
            text?: string | null;
        };
        /** @description The session that a fired routine started. */
        Fired: {
            claude_code_session_id: components["schemas"]["SessionId"];
            claude_code_session_url: string;
            /** @enum {string} */
            type: "routine_fire";
        };
        /** @description Marks a session whose code is a pull request from a fork. */
        Foreign: {
            /** @description Whether reading the repository needs a token. */
            private: boolean;
        };
        /**
         * @description The software that a git host runs. Forgejo counts as `gitea`. With `plain`, berth uses only
         *     git itself.
         * @enum {string}
         */
        Forge: "github" | "gitlab" | "gitea" | "plain";
        /** @description The kind of each git host that a user has connected, by `host` or `host:port`. */
        Forges: {
            [key: string]: components["schemas"]["Forge"];
        };
        /** @description A request to fork a session. */
        Fork: {
            /**
             * Format: int32
             * @description The turn after which to fork. The default is the latest checkpoint.
             */
            at_turn?: number | null;
        };
        /** @description A git host that the session's owner has connected. */
        GitHost: {
            host: components["schemas"]["Host"];
            login?: components["schemas"]["GitLogin"] | null;
            /** Format: int32 */
            port: number;
        };
        /**
         * @description A type of event in a repository that can trigger a routine. The names are GitHub's on every
         *     kind of git host.
         * @enum {string}
         */
        GitHubEvent: "pull_request" | "issues" | "issue_comment" | "pull_request_review" | "pull_request_review_comment" | "push" | "release";
        /**
         * @description Starts a run for each event in the routine's repositories that matches every filter. A list
         *     filter matches if any of its entries does.
         */
        GitHubTrigger: {
            /** @description The event's actions, such as `opened`. If empty, the event's default actions are used. */
            actions?: string[];
            /** @description Whether people without write access can also trigger a run. */
            anyone?: boolean;
            /**
             * @description Logins on the git host. They match the author of the pull request, issue, comment, review or
             *     release, or the user who pushed.
             */
            authors?: string[];
            /** @description The bots that can trigger a run, in addition to people with write access. */
            bots?: components["schemas"]["Bots"];
            /** @description Patterns for a pull request's base branch, the pushed branch, or a release's target. */
            branches?: string[];
            /** @description Text to find in the title, the body or a pushed commit's message, ignoring case. */
            contains?: string | null;
            /** @description If set, matches only drafts (`true`) or only non-drafts (`false`). */
            draft?: boolean | null;
            event: components["schemas"]["GitHubEvent"];
            /** @description Label names. For the actions `labeled` and `unlabeled`, they match the label that changed. */
            labels?: string[];
        };
        /** @description The author of commits. */
        GitIdentity: {
            email: string;
            name: string;
        };
        /** @description A user's token for one git host. */
        GitLogin: {
            token: components["schemas"]["Secret"];
            /** @description The user name to send with the token. Most hosts accept any name. */
            username?: string | null;
        };
        Host: string;
        HostRule: string;
        /** @description A stored image. */
        Image: components["schemas"]["ImageContent"] & {
            /** Format: date-time */
            created_at: string;
            name: string;
            pool_id?: components["schemas"]["PoolId"] | null;
        };
        /** @description A request to build an image, probe its package managers and store it. */
        ImageBuild: {
            /** @description The image to start from. The default is a minimal system from the runner's apt sources. */
            from?: string | null;
            /** @description A bash script to run. Without one, the image is only probed. */
            recipe?: string | null;
        };
        /** @description An image's layers and settings. */
        ImageContent: {
            /** @description The layers, lowest first. */
            layers: components["schemas"]["Layer"][];
            /** @description The package registries that the last probe found. */
            registries?: components["schemas"]["Registry"][];
            /** @description The environment variables that the image sets. */
            variables?: {
                [key: string]: string;
            };
        };
        /**
         * @description The response to a runner that needs an image. If several runners need the same missing image,
         *     one builds it and the others wait.
         */
        ImageGrant: {
            /** @enum {string} */
            grant: "ready";
            image: components["schemas"]["ImageContent"];
        } | {
            fallback?: components["schemas"]["ImageContent"] | null;
            from?: components["schemas"]["ImageContent"] | null;
            /** @enum {string} */
            grant: "build";
            recipe?: string | null;
        } | {
            /** @enum {string} */
            grant: "wait";
        };
        /** @description The events that a runner must act on. */
        Inbox: {
            /** @description The cursor to send with the next request. */
            cursor: components["schemas"]["InboxCursor"];
            /** @description The user's events, in order. */
            events: components["schemas"]["Event"][];
        };
        /** @description What the runner has already seen. */
        InboxCursor: {
            /**
             * Format: int64
             * @description The number of the last event.
             */
            event: number;
            /**
             * Format: int64
             * @description How many times the server has asked the runner to dial the session's link. A runner that has
             *     no tunnel leaves it out.
             */
            link_requests?: number | null;
            /**
             * Format: int64
             * @description Changes when the session's network policy does.
             */
            policy_version: number;
        };
        /**
         * @description Which TLS connections the proxy terminates and inspects.
         * @enum {string}
         */
        Inspect: "needed" | "all";
        /** @description A stored copy of an agent. */
        InstalledAgent: {
            architecture: components["schemas"]["Architecture"];
            /** Format: date-time */
            created_at: string;
            layer: components["schemas"]["Layer"];
            pool_id?: components["schemas"]["PoolId"] | null;
            version: string;
        };
        /** @description A request to interrupt a turn. */
        Interrupt: {
            /**
             * Format: int32
             * @description The turn to end. Set it so that a late or repeated request cannot end the next turn. The
             *     default is the session's `current_turn`.
             */
            turn?: number | null;
        };
        /**
         * @description How a runner separates a session from its host.
         * @enum {string}
         */
        Isolation: "process" | "container" | "microvm" | "sidecar";
        /** @description A shell to join. It keeps running when its stream ends. */
        JoinShell: {
            shell: components["schemas"]["ShellChoice"];
            size?: components["schemas"]["TerminalSize"];
        };
        /** @description The result of replacing the key that encrypts stored secrets. */
        KeyRotation: {
            /** @description The first eight digits of the new key's SHA-256. */
            key_id: string;
            /**
             * Format: int64
             * @description How many secrets were encrypted again with the new key.
             */
            resealed: number;
        };
        /** @description An OCI layer (tar, zstd) in the blob store. */
        Layer: {
            /** Format: int64 */
            bytes: number;
            digest: components["schemas"]["Digest"];
        };
        /** @description What a tar archive holds, and so how its entries are named. */
        Layout: {
            /** @description One file, link or folder. Every entry starts with this name. */
            named: components["schemas"]["FilePath"];
        } | "contents" | "archive";
        /** @description A runner's right to run a session. */
        Lease: {
            /**
             * Format: int64
             * @description Increases with each claim of the session. Only the newest lease may write.
             */
            epoch: number;
            session_id: components["schemas"]["SessionId"];
        };
        /**
         * @description Why a lease has ended.
         * @enum {string}
         */
        LeaseEnd: "closed" | "withdrawn" | "taken";
        /** @description The limits on all sessions of a user or a routine together. */
        Limits: {
            /**
             * Format: double
             * @description The limit on the model's cost per day, in US dollars. A day starts at midnight UTC.
             * @default null
             */
            max_daily_cost_usd: number | null;
            /**
             * Format: int32
             * @description The limit on sessions that are queued, starting, running or waiting for input.
             * @default null
             */
            max_sessions: number | null;
        };
        /** @description Sends a listing as JSON, in frames. */
        ListFiles: {
            path: components["schemas"]["FilePath"];
        };
        /** @description A price, and where it comes from. */
        ListedPrice: components["schemas"]["Price"] & {
            source: components["schemas"]["PriceSource"];
        };
        /** @description The contents of a folder in a sandbox. */
        Listing: {
            /** @description Folders first, then by name. At most 5,000. */
            entries: components["schemas"]["FileEntry"][];
            /** @description The folder's absolute path, with links resolved. */
            path: components["schemas"]["FilePath"];
            /**
             * Format: int64
             * @description How many entries the folder has.
             */
            total: number;
        };
        /** @description The pod or instance that was started for one work order. */
        Machine: {
            order_id: string;
            /** @description What is wrong with the machine. It is shown to the session's owner. */
            reason?: string | null;
            state: components["schemas"]["MachineState"];
        };
        /**
         * @description The state of a pod or instance.
         * @enum {string}
         */
        MachineState: "waiting" | "running" | "ended" | "gone";
        /** @description The code that GitHub returns at the end of the App manifest flow. */
        ManifestCode: {
            code: components["schemas"]["Secret"];
        };
        /** @description The form that a browser posts to GitHub to create an App. */
        ManifestForm: {
            /** @description Where GitHub sends the browser afterwards. */
            callback_url: string;
            /** @description The value of the field `manifest`. */
            manifest: string;
            /** @description The form's action. The caller adds a `state` to its query. */
            url: string;
        };
        /**
         * @description Which of a session's texts a search matched.
         * @enum {string}
         */
        MatchSource: "title" | "prompt" | "repository" | "branch" | "pull_request" | "id";
        /** @description A change to a message whose turn has not started. */
        MessageEdit: {
            /** @description The text that replaces the message's own. */
            text: string;
        };
        /** @description A stored model key's settings, without its secrets. */
        ModelKey: {
            /** @description The gateway's URL, if one was set. */
            base_url?: string | null;
            bedrock?: components["schemas"]["Bedrock"] | null;
            /**
             * Format: int32
             * @description How many tokens fit in the context of `model`, if that is known.
             */
            context_tokens?: number | null;
            /** @description Whether its models cost nothing. */
            free: boolean;
            /** @description False for a server that needs no key, and for the host's role. */
            has_key: boolean;
            /** @description The header that carries the key, if one was set. */
            header?: string | null;
            /** @description The names of the extra headers, including the secret ones. */
            header_names: string[];
            /** @description The model for sessions that name none. */
            model?: string | null;
            /** @description Whether it comes first among the keys of its scope. */
            preferred: boolean;
            /** @description The word before the key in that header, if one was set. */
            prefix?: string | null;
            provider: components["schemas"]["Provider"];
            scope: components["schemas"]["ModelScope"];
            /** @description The URL that the key is sent to. */
            url: string;
            vertex?: components["schemas"]["Vertex"] | null;
        };
        /** @description A key for a model provider, and how to send it. */
        ModelLogin: {
            /**
             * @description The URL of a gateway, a local server or a Foundry resource. For a first key, the default is
             *     the provider's own API.
             */
            base_url?: string | null;
            bedrock?: components["schemas"]["Bedrock"] | null;
            /**
             * Format: int32
             * @description How many tokens fit in the context of `model`, so that an agent that does not know the model
             *     compacts in time. The default is what the server reports. 0 removes the stored value.
             */
            context_tokens?: number | null;
            /** @description Whether every model at `base_url` costs nothing. Only an owner may set it. */
            free?: boolean | null;
            /** @description The header that carries the key. The default is the provider's. */
            header?: string | null;
            /** @description Extra headers that a gateway needs. */
            headers?: {
                [key: string]: string;
            };
            key?: components["schemas"]["Secret"] | null;
            /** @description The model for sessions that name none. An empty one removes the stored one. */
            model?: string | null;
            /**
             * @description The word before the key in that header. The default is `Bearer` for `Authorization`, and
             *     nothing for other headers.
             */
            prefix?: string | null;
            provider?: components["schemas"]["Provider"] | null;
            /** @description Extra headers with secret values. Like the key, they are masked in responses. */
            secret_headers?: {
                [key: string]: components["schemas"]["Secret"];
            };
            vertex?: components["schemas"]["Vertex"] | null;
        };
        /**
         * @description Who a model key belongs to: the caller (`user`), or the organisation (`org`), whose key
         *     serves users who have none.
         * @enum {string}
         */
        ModelScope: "user" | "org";
        /** @description The cost and tokens of one model response. */
        ModelUsage: {
            /** Format: int32 */
            cache_read_tokens: number;
            /** Format: int32 */
            cache_write_tokens: number;
            /**
             * Format: int64
             * @description The cost, in billionths of a US dollar.
             */
            cost: number;
            /** Format: int32 */
            input_tokens: number;
            /** Format: int32 */
            output_tokens: number;
        };
        /**
         * @description Which hosts a session may reach.
         * @enum {string}
         */
        NetworkLevel: "none" | "trusted" | "full" | "custom";
        /** @description A request to add a connector that has a fixed token, or needs none. */
        NewConnector: {
            /** @description The header that carries the token as it is. The default is `Authorization: Bearer TOKEN`. */
            header?: string | null;
            /** @description Up to 32 letters, digits, `-` and `_`. Case is ignored. */
            name: string;
            token?: components["schemas"]["Secret"] | null;
            /** @description The tools that sessions may call. The default is all that the server offers. */
            tools?: string[];
            /** @description The server's Streamable HTTP endpoint. */
            url: components["schemas"]["Secret"];
        };
        /** @description A request to begin an OAuth sign-in for a connector. */
        NewConnectorSignIn: {
            /**
             * @description A client that is already registered with the authorization server. By default berth
             *     registers one.
             */
            client_id?: string | null;
            client_secret?: components["schemas"]["Secret"] | null;
            name: string;
            /** @description Where the browser returns to. It must have `https` or a loopback host. */
            redirect_uri: string;
            /** @description Whether to replace a connector that has this name. */
            replace?: boolean;
            /** @description The scopes to ask for. The default is those that the server names. */
            scopes?: string[];
            /** @description The tools that sessions may call. The default is all that the server offers. */
            tools?: string[];
            url?: components["schemas"]["Secret"] | null;
        };
        /** @description A message to send to a session. */
        NewMessage: {
            /** @description Up to 20 files for the agent, each uploaded with `PUT /v1/attachments/{digest}`. */
            attachments?: components["schemas"]["Attachment"][];
            /** @description The model for this turn and those after it. */
            model?: string | null;
            /** @description The permission mode for this turn and those after it. */
            permission_mode?: string | null;
            stdin?: components["schemas"]["Binary"] | null;
            text: string;
        };
        /** @description A request to create a pool. */
        NewPool: {
            isolation?: components["schemas"]["Isolation"] | null;
            name: string;
        };
        /** @description A request for a [`PreviewTicket`]. */
        NewPreviewTicket: {
            /** @description The path and query to open. The default is `/`. */
            path?: string | null;
        };
        /** @description A repository to add to a session. */
        NewRepository: {
            /** @description The branch, tag or commit to start from. The default is the repository's default branch. */
            ref?: string | null;
            url: components["schemas"]["Repository"];
        };
        /** @description A request to create a session. */
        NewSession: {
            agent?: components["schemas"]["AgentKind"] | null;
            /** @description Claude Code permission rules to approve, in addition to its shell, file and search tools. */
            allowed_tools?: string[];
            /** @description Up to 20 files for the agent, each uploaded with `PUT /v1/attachments/{digest}`. */
            attachments?: components["schemas"]["Attachment"][];
            auto_fix?: components["schemas"]["AutoFix"] | null;
            /**
             * @description An existing branch of the first repository to continue, instead of creating one. It cannot
             *     be the default branch.
             */
            branch?: string | null;
            budget?: components["schemas"]["Budget"];
            /**
             * @description Where the request comes from, such as `claude_code_cli`, for hooks and metrics. An unknown
             *     value is ignored.
             */
            client_platform?: string | null;
            /** @description The caller's connectors that the session gets, besides the environment's. */
            connectors?: string[];
            /** @description Any text of up to 256 characters. It is passed to the `spawn-runner` hook. */
            correlation_id?: string | null;
            /** @description An environment's name or id. If omitted, the caller's default is used. */
            environment?: string | null;
            /**
             * Format: int64
             * @description The number of a pull request in the first repository. The session continues its branch.
             */
            from_pr?: number | null;
            git_identity?: components["schemas"]["GitIdentity"] | null;
            model?: string | null;
            /** @description The permission mode, such as `plan`. Only Claude Code has `auto`. */
            permission_mode?: string | null;
            /** @description Whether to push the branch after each turn, and open a pull request. */
            pr?: boolean;
            /** @description The first message. */
            prompt: string;
            provider?: components["schemas"]["Provider"] | null;
            /** @description Options for the pull request. They require `pr`. */
            pull_request?: components["schemas"]["PullRequestOptions"];
            /** @description The branch, tag or commit of the first repository to start from. */
            ref?: string | null;
            /** @description The repositories to check out. The agent starts in the first. */
            repositories?: components["schemas"]["Repository"][];
            stdin?: components["schemas"]["Binary"] | null;
            upload?: components["schemas"]["Upload"] | null;
            /** @description Variables for this session only. They override those of the environment. */
            variables?: {
                [key: string]: string;
            };
        };
        /** @description A request to create an API token. */
        NewToken: {
            digest?: components["schemas"]["Digest"] | null;
            /**
             * Format: int64
             * @description The token's lifetime, unlimited by default. A token never outlives the API token that the
             *     caller used, or signed in with.
             */
            expires_in_secs?: number | null;
            name: string;
            /**
             * @description With `user`: first revoke all of that user's tokens and browser sign-ins, and every
             *     credential that was created with them.
             */
            replace?: boolean;
            /** @description The email address or id of another user to create the token for. Only owners can set this. */
            user?: string | null;
        };
        /** @description A request to add a user. */
        NewUser: {
            email: string;
            role: components["schemas"]["Role"];
        };
        /** @description A request to add a webhook. */
        NewWebhook: components["schemas"]["WebhookSettings"] & {
            /** @description The URL to send to. It is stored as a secret, because such URLs often contain a token. */
            url: components["schemas"]["Secret"];
        };
        /** @description An OAuth 2 client, without its secret. */
        OAuthClient: {
            client_id: string;
            scope?: string | null;
            token_url: string;
        };
        /**
         * @description An event that a webhook can be sent for.
         * @enum {string}
         */
        Occasion: "finished" | "failed" | "needs_input";
        /** @description A work order: an instruction to start one runner. Each is given to one orchestrator, once. */
        Order: {
            /** @description The order's id, which is also a valid Kubernetes name. */
            order_id: string;
            session?: components["schemas"]["OrderedSession"] | null;
            /** @description A JWT that registers one runner. */
            token: components["schemas"]["Secret"];
        };
        /** @description An orchestrator's request for work orders. */
        OrderQuery: {
            /**
             * Format: int32
             * @description How long a runner has to register before another is ordered, from 10 to 3600 seconds.
             */
            expected_spawn_seconds: number;
            /**
             * Format: int32
             * @description The maximum number of orders to return.
             */
            limit: number;
            /**
             * Format: int32
             * @description The maximum number of machines in the pool. An orchestrator that sets this must regularly
             *     send a `Inventory`.
             */
            max_machines?: number | null;
            /**
             * Format: int32
             * @description How many free slots the pool should have.
             */
            min_idle: number;
            unless?: components["schemas"]["QueueCounts"] | null;
        };
        /** @description The session that a runner is ordered for. */
        OrderedSession: {
            account_email: string;
            /** @description The session's owner. */
            account_id: components["schemas"]["UserId"];
            /**
             * Format: int32
             * @description Counts the runners that have been ordered for the session.
             */
            attempt: number;
            client_platform?: string | null;
            correlation_id?: string | null;
            /** Format: date-time */
            queued_at: string;
            repositories: components["schemas"]["Repository"][];
            /** @description The branch, tag or commit of the first repository. */
            revision?: string | null;
            session_id: components["schemas"]["SessionId"];
        };
        /** @description New work orders, and the state of the pool's queue. */
        Orders: {
            counts: components["schemas"]["QueueCounts"];
            isolation: components["schemas"]["Isolation"];
            orders: components["schemas"]["Order"][];
            pool_id: components["schemas"]["PoolId"];
            /** Format: date-time */
            server_time: string;
        };
        /** @description The trigger that sent a message. */
        Origin: {
            pull_request?: components["schemas"]["PullRequestOptions"] | null;
            repository?: components["schemas"]["NewRepository"] | null;
            source: components["schemas"]["Source"];
            /**
             * @description The text that came with the trigger. Anyone may have written it, so treat it as untrusted
             *     data.
             */
            text?: string | null;
        };
        /** @description The machines that are no longer needed. */
        Orphans: {
            /** @description The orders whose machines the orchestrator should remove. */
            order_ids: string[];
        };
        /** @description The caller's sessions, apart from archived ones and builds. */
        Overview: {
            /** @description The groups that have a session, the most urgent first. */
            groups: components["schemas"]["SessionGroup"][];
            /** @description Changes whenever `groups` does. */
            version: string;
        };
        /**
         * @description A partial update. Each key other than `add`, `remove` and `expected` names a setting and gives
         *     its new value.
         *
         *     Omitted settings are not changed, including those inside an object. A list is replaced whole.
         *     `null` removes an optional setting or a variable.
         */
        Patch: {
            /** @description Items to add to lists, such as `{"allow": ["api.example.com"]}`. */
            add?: Record<string, unknown>;
            /**
             * @description The values that the caller last read. If a setting has since been changed to something
             *     other than its new value, the request fails with 409.
             */
            expected?: Record<string, unknown>;
            /** @description Items to remove from lists. This is done before `add`. */
            remove?: Record<string, unknown>;
        } & {
            [key: string]: unknown;
        };
        /**
         * @description What a session runs. It is fixed when the session is created. Only the network policy follows
         *     later edits to the environment. The model, the permission mode and added repositories follow the
         *     session's events.
         */
        Plan: {
            /** @description How many of them, at the end, were added after the session was created. */
            added_repositories?: number;
            agent: components["schemas"]["AgentKind"];
            agent_install?: components["schemas"]["AgentInstall"] | null;
            allowed_tools: string[];
            /** @description The email address of the session's owner. */
            author_email: string;
            /** @description The branch that the session works on. */
            branch: string;
            /** @description The limits on cost and time. The session's owner can change them later. */
            budget?: components["schemas"]["Budget"];
            client_platform?: string | null;
            /** @description The connectors that were chosen for the session itself. The environment may name more. */
            connectors?: string[];
            conversation?: components["schemas"]["SessionId"] | null;
            correlation_id?: string | null;
            custom_agent?: components["schemas"]["CustomAgent"] | null;
            environment: components["schemas"]["EnvironmentSpec"];
            foreign?: components["schemas"]["Foreign"] | null;
            /**
             * @description The kinds of the owner's git hosts. It is filled in each time that a runner claims the
             *     session.
             */
            forges?: components["schemas"]["Forges"];
            git_identity?: components["schemas"]["GitIdentity"] | null;
            /** @description The branch, tag or commit of the first repository to start from. */
            git_ref?: string | null;
            image_build?: components["schemas"]["ImageBuild"] | null;
            model?: string | null;
            /** @description Whether the branch is pushed after each turn, and a pull request opened. */
            opens_pull_request?: boolean;
            permission_mode?: string | null;
            /** @description Whether the session only builds or checks a snapshot. */
            prebuild?: boolean;
            profiles?: components["schemas"]["SessionProfiles"] | null;
            provider?: components["schemas"]["Provider"] | null;
            /** @description The URL of the pull request that the session continues. */
            pull_request?: string | null;
            pull_request_options?: components["schemas"]["PullRequestOptions"];
            repositories: components["schemas"]["Repository"][];
            routine?: components["schemas"]["RoutineId"] | null;
            upload?: components["schemas"]["Upload"] | null;
            /**
             * @description The session's own variables. They are already merged into `environment`. A retry merges
             *     them into the environment's current settings.
             */
            variables?: {
                [key: string]: string;
            };
        };
        /** @description Everything that one session may reach. The default allows nothing. */
        Policy: {
            /**
             * @description The allowed hosts.
             * @default []
             */
            allow: components["schemas"]["HostRule"][];
            /**
             * @description Whether every public host is allowed.
             * @default false
             */
            allow_all: boolean;
            /**
             * @description Whether the agent may ask the model's servers to fetch URLs for it.
             * @default false
             */
            allow_model_fetch: boolean;
            /**
             * @description The branch that the agent may push.
             * @default null
             */
            branch: string | null;
            /**
             * @description The names of the session's connectors. The proxy asks for the rest when it needs it.
             * @default []
             */
            connectors: string[];
            /** @default [] */
            credentials: components["schemas"]["CredentialWithSecret"][];
            /**
             * @description Hosts that are denied even if another rule allows them. A rule without a port covers every
             *     port.
             * @default []
             */
            deny: components["schemas"]["HostRule"][];
            /**
             * @description The environment's name, used in the advice of a denial. Empty for a standalone proxy.
             * @default
             */
            environment: string;
            /**
             * @description The kinds of the git hosts, which decide the rules for their APIs.
             * @default {}
             */
            forges: components["schemas"]["Forges"];
            /** @default [] */
            git_hosts: components["schemas"]["GitHost"][];
            /**
             * @description Whether the proxy terminates every TLS connection, and not only those that need it.
             * @default false
             */
            inspect_all: boolean;
            /** @default null */
            model: components["schemas"]["ModelLogin"] | null;
            /** @default null */
            model_allowance: components["schemas"]["Allowance"] | null;
            /**
             * @description The operator's prices. They take precedence over the built-in ones.
             * @default []
             */
            model_prices: components["schemas"]["Price"][];
            /**
             * @description Messages for the session's owner that explain why a token is missing.
             * @default []
             */
            notices: string[];
            /**
             * @description The hosts that the operator added to the trusted list.
             * @default []
             */
            operator_trusted: components["schemas"]["HostRule"][];
            /**
             * @description Patterns for other branches that the agent may push.
             * @default []
             */
            push_branches: string[];
            /**
             * @description Whether all writes to git hosts are denied.
             * @default false
             */
            read_only: boolean;
            /**
             * @description The package registries that probes found. They never get a credential.
             * @default []
             */
            registries: components["schemas"]["Host"][];
            /**
             * Format: int64
             * @description When to fetch the policy again, because a token in it will expire.
             * @default null
             */
            renew_in_secs: number | null;
            /**
             * @description The repositories that are attached to the session.
             * @default []
             */
            repositories: components["schemas"]["Repository"][];
            /**
             * @description Tokens for single repositories. Each takes precedence over the token of its host.
             * @default []
             */
            repository_logins: components["schemas"]["RepositoryLogin"][];
            /**
             * @description A line that is added to the session's text in issues and pull requests, so that berth can
             *     recognise its own comments.
             * @default null
             */
            signature: string | null;
            /**
             * @description Whether the built-in trusted list, `registries` and `operator_trusted` are allowed.
             * @default false
             */
            trusted: boolean;
        };
        /** @description A group of runners that share one queue. */
        Pool: {
            /** Format: date-time */
            created_at: string;
            environment_id?: components["schemas"]["EnvironmentId"] | null;
            isolation: components["schemas"]["Isolation"];
            name: string;
            pool_id: components["schemas"]["PoolId"];
        };
        /** @description A pool with its secrets, runners and queue. */
        PoolDetail: {
            pool: components["schemas"]["Pool"];
            queue: components["schemas"]["QueuedSession"][];
            /** @description The runners that have contacted the server within the last lease period. */
            runners: components["schemas"]["PoolRunner"][];
            /** @description The secrets that have not expired or been revoked. */
            secrets: components["schemas"]["PoolSecret"][];
        };
        PoolId: string;
        /** @description A registered runner. */
        PoolRunner: {
            /** Format: int32 */
            active_sessions: number;
            /**
             * Format: int32
             * @description How many sessions the runner can run at once. 0 while it is draining.
             */
            capacity: number;
            label: string;
            locked_account?: components["schemas"]["UserId"] | null;
            /** @description Whether the runner is locked to the owner of its first session. */
            locks: boolean;
            runner_id: string;
            session_id?: components["schemas"]["SessionId"] | null;
        };
        /** @description A secret with which runners and orchestrators join a pool, without its value. */
        PoolSecret: {
            /** Format: date-time */
            created_at: string;
            /** Format: date-time */
            expires_at: string;
            made_by?: components["schemas"]["UserId"] | null;
            secret_id: components["schemas"]["SecretId"];
        };
        /** @description A pool and a new secret for it. The secret is not shown again. */
        PoolWithSecret: {
            pool: components["schemas"]["Pool"];
            pool_secret: components["schemas"]["Secret"];
            secret_id: components["schemas"]["SecretId"];
        };
        /** @description A TCP port of a session. */
        Port: {
            /** Format: int32 */
            port: number;
            /** @description The name of the program that listens, if it is known. */
            process?: string | null;
            /** @description Whether every user may open the preview. */
            shared: boolean;
            /** @description The preview's address. Null if the server needs `--preview-domain` and has none. */
            url: string | null;
        };
        /** @description A way into a preview for one browser. */
        PreviewTicket: {
            /** @description It works once, within a minute. */
            url: string;
        };
        /** @description A model's prices, in US dollars per million tokens. */
        Price: {
            /** Format: double */
            cache_read: number;
            /** Format: double */
            input: number;
            /** @description The prices apply to every model whose name contains this text. */
            model: string;
            /** Format: double */
            output: number;
        };
        /**
         * @description Where a price comes from: an owner (`team`), the server's `--model-price` (`flag`), berth's
         *     own list (`built_in`), or nowhere (`unknown`, which applies to every other model).
         * @enum {string}
         */
        PriceSource: "team" | "flag" | "built_in" | "unknown";
        /** @description A stored profile. */
        Profile: {
            /** @description Empty if nothing has been pushed. */
            files: components["schemas"]["ProfileEntry"][];
            scope: components["schemas"]["ProfileScope"];
            /** Format: date-time */
            updated_at?: string | null;
        };
        /** @description All of a profile's files. */
        ProfileContent: {
            files: components["schemas"]["ProfileFile"][];
        };
        /** @description A file of a profile, without its content. */
        ProfileEntry: {
            /** Format: int64 */
            bytes: number;
            kind: components["schemas"]["ProfileKind"];
            path: string;
        };
        /** @description A file of a profile, with its content. */
        ProfileFile: {
            /** @description In base64. */
            content: components["schemas"]["Binary"];
            executable?: boolean;
            /**
             * @description One of `CLAUDE.md`, `AGENTS.md` and `GEMINI.md`, or a path in `rules`, `skills`, `commands`,
             *     `agents` or `plugins`. A team's profile may also have files of managed settings.
             */
            path: string;
        };
        /**
         * @description What a file of a profile is a part of.
         * @enum {string}
         */
        ProfileKind: "instructions" | "skill" | "command" | "subagent" | "plugin" | "managed_settings";
        /**
         * @description Whose profile it is.
         * @enum {string}
         */
        ProfileScope: "user" | "team";
        /**
         * @description The agent's request for permission to use a tool. For the tool `AskUserQuestion`, `input` has
         *     the questions.
         */
        Prompt: {
            input: unknown;
            request_id: string;
            tool: string;
        };
        /** @description A request to open or update the pull request for a session's pushed branch. */
        Proposal: {
            /** @description The branch to merge into. */
            base: string;
            draft?: boolean;
            /** @description The description, which goes at the start of the body. */
            reply?: string | null;
            /** @description The index of the repository in the plan. */
            repository?: number;
            /** @description Whether the user chose the base. If so, it replaces the base of an open pull request. */
            sets_base?: boolean;
            /** @description Whether the user chose the title. If so, it replaces even a title that a person edited. */
            sets_title?: boolean;
            /** @description The default is the session's title. */
            title?: string | null;
        };
        /**
         * @description Who serves a model. `openai` is also any server that speaks OpenAI's API.
         * @enum {string}
         */
        Provider: "anthropic" | "openai" | "google" | "bedrock" | "vertex" | "foundry";
        /** @description The current state of a session's pull request on its git host. */
        PullRequest: {
            checks: components["schemas"]["Check"][];
            /** @description `open`, `closed` or `merged`. */
            state: string;
            url: string;
        };
        /** @description The user's options for a session's pull requests. */
        PullRequestOptions: {
            /**
             * @description The branch of the first repository to merge into. The default is the branch that the
             *     session started from.
             * @default null
             */
            base: string | null;
            /** @default false */
            draft: boolean;
            /**
             * @description If omitted, the agent writes the title.
             * @default null
             */
            title: string | null;
        };
        /** @description How many of a pool's sessions are in each spawn state. */
        QueueCounts: {
            /** Format: int32 */
            backing_off: number;
            /** Format: int32 */
            circuit_broken: number;
            /** Format: int32 */
            ordered: number;
            /** Format: int32 */
            pending: number;
            /**
             * Format: int32
             * @description The sessions that the pool's runners are running.
             */
            pool_active: number;
            /**
             * Format: int32
             * @description All of the pool's queued sessions.
             */
            pool_pending: number;
        };
        /** @description A session that is waiting for a runner. */
        QueuedSession: {
            /**
             * Format: int32
             * @description How many runners have been ordered for the session.
             */
            attempts: number;
            /** @description Why the last ordered runner could not be started. */
            error?: string | null;
            owner_id: components["schemas"]["UserId"];
            /** Format: date-time */
            queued_at: string;
            session_id: components["schemas"]["SessionId"];
            spawn: components["schemas"]["SpawnState"];
        };
        /** @description Sends a file's size and bytes, in frames. */
        ReadFile: {
            /**
             * Format: int64
             * @description The most bytes to send.
             */
            limit?: number | null;
            path: components["schemas"]["FilePath"];
        };
        /** @description The values to enter in a repository's webhook settings. The secret is not shown again. */
        Receiver: {
            /** @description The events to choose, as the host's settings call them. */
            events: string[];
            secret: components["schemas"]["Secret"];
            url: string;
        };
        /** @description A host that was denied to an environment's sessions, and that an `allow` rule would permit. */
        RefusedHost: {
            /**
             * @description Whether the caller may add the rule. That takes the right to change the environment, and
             *     ceilings that permit it.
             */
            can_allow: boolean;
            /**
             * Format: int64
             * @description How many times the host was denied.
             */
            count: number;
            host: components["schemas"]["HostRule"];
        };
        /** @description The result of registering a runner. */
        Registered: {
            pool_id: components["schemas"]["PoolId"];
            runner_id: string;
            session_id?: components["schemas"]["SessionId"] | null;
            /** @description The token for the runner's later requests. */
            token: components["schemas"]["Secret"];
        };
        /** @description A runner's request to join a pool. */
        Registration: {
            /** @description The email address or id of a user to lock the runner to from the start. */
            account?: string | null;
            /**
             * Format: int32
             * @description How many sessions the runner can run at once.
             */
            capacity: number;
            /** @description Must match the pool's isolation. */
            isolation: components["schemas"]["Isolation"];
            /**
             * @description A secret that the runner chooses. A later runner with the same key replaces this one, whose
             *     leases then end.
             */
            key: components["schemas"]["Secret"];
            /** @description The runner's name, as sessions and owners see it. */
            label: string;
            /**
             * @description Whether the runner is locked to the owner of its first session. Must be true for the
             *     isolation `process`.
             */
            locks: boolean;
        };
        /** @description The hosts that one package manager contacted to download a package. */
        Registry: {
            hosts: components["schemas"]["Host"][];
            /** @description The package manager's name. */
            tool: string;
        };
        /** @description A branch of a repository on its git host. */
        RemoteBranch: {
            is_default: boolean;
            name: string;
        };
        /** @description A repository that a user's token can reach. */
        RemoteRepository: {
            /**
             * Format: date-time
             * @description When it last had a push or other activity.
             */
            active_at?: string | null;
            /** @description Absent if the repository is empty. */
            default_branch?: string | null;
            private: boolean;
            url: components["schemas"]["Repository"];
        };
        /** @description Something that a runner reports about its session. */
        Report: {
            event: components["schemas"]["Event"];
        } | {
            egress: components["schemas"]["EgressRecord"];
        } | {
            usage: components["schemas"]["ModelUsage"];
        } | {
            /**
             * @description A request to start this turn. The server stores `turn_started` and answers with a
             *     `TurnStart`, unless the message was withdrawn.
             */
            start: {
                /** Format: int32 */
                turn: number;
            };
        } | {
            /**
             * @description A checkpoint whose layers are uploaded. With `turn`, it has the files at the end of that
             *     turn.
             */
            checkpoint: {
                checkpoint: components["schemas"]["Checkpoint"];
                /** Format: int32 */
                turn?: number | null;
            };
        } | {
            /** @description An uploaded export of the changes, made after the session's last checkpoint. */
            changes: components["schemas"]["Digest"];
        };
        /** @description Reports, in the order in which they happened. */
        ReportBatch: {
            /**
             * Format: int64
             * @description How many reports were sent under this lease before these. The server uses it to ignore a
             *     batch that is sent twice.
             */
            offset: number;
            reports: components["schemas"]["Report"][];
        };
        Repository: string;
        /** @description A git token for one repository. */
        RepositoryLogin: {
            login: components["schemas"]["GitLogin"];
            repository: components["schemas"]["Repository"];
        };
        /**
         * @description What a user is allowed to do.
         * @enum {string}
         */
        Role: "member" | "owner";
        /** @description A stored routine. */
        Routine: components["schemas"]["RoutineSpec"] & {
            /** Format: date-time */
            created_at: string;
            environment_id: components["schemas"]["EnvironmentId"];
            /** @description How each repository's events arrive, if the routine has a trigger for them. */
            feeds: components["schemas"]["Feed"][];
            /** @description The URL that starts a run when it gets a POST with the routine's token. */
            fire_url: string;
            /** @description Whether the routine has a token for `fire_url`. */
            has_token: boolean;
            id: components["schemas"]["RoutineId"];
            /** @description The next scheduled times, up to five. */
            next: string[];
            owner_id: components["schemas"]["UserId"];
            paused: boolean;
            paused_reason?: string | null;
            /** @description Why the routine cannot run now, such as an archived environment or a spent daily limit. */
            warnings?: string[];
        };
        RoutineId: string;
        /** @description A routine's configuration. Only `name` and `prompt` are required. */
        RoutineSpec: {
            /** @default null */
            agent: components["schemas"]["AgentKind"] | null;
            /**
             * @description Whether a scheduled run starts while another run is still going.
             * @default false
             */
            allow_overlap: boolean;
            /**
             * @description Claude Code permission rules to approve, in addition to its shell, file and search tools.
             * @default []
             */
            allowed_tools: string[];
            /**
             * @description Times at which to run once.
             * @default []
             */
            at: string[];
            /** @default null */
            auto_fix: components["schemas"]["AutoFix"] | null;
            /**
             * @description The limits of each run. `max_cost_usd` defaults to 25, and `null` removes that limit.
             * @default {
             *       "max_cost_usd": 25,
             *       "max_time_secs": null
             *     }
             */
            budget: components["schemas"]["Budget"];
            /**
             * @description The owner's connectors that each run gets, besides the environment's.
             * @default []
             */
            connectors: string[];
            /**
             * @description Schedules. Each is a cron expression with five fields, or a preset such as `@daily`.
             * @default []
             */
            cron: string[];
            /**
             * @description An environment's name or id. If omitted, an existing routine keeps its environment, and a
             *     new one gets the caller's default.
             * @default null
             */
            environment: string | null;
            /**
             * @description The events in its repositories that start a run, on any kind of git host.
             * @default []
             */
            github: components["schemas"]["GitHubTrigger"][];
            /**
             * @description The limits of all runs together. `max_daily_cost_usd` defaults to 100, and `null` removes
             *     that limit.
             * @default {
             *       "max_daily_cost_usd": 100,
             *       "max_sessions": null
             *     }
             */
            limits: components["schemas"]["Limits"];
            /**
             * Format: int32
             * @description The limit on runs started by the fire route and by events, counted together.
             * @default 60
             */
            max_runs_per_hour: number;
            /** @default null */
            model: string | null;
            /** @default  */
            name: string;
            /**
             * Format: int32
             * @description The routine is paused after this many failed runs in a row. 0 means never.
             * @default 5
             */
            pause_after_failures: number;
            /**
             * @description The permission mode, such as `plan`. Only Claude Code has `auto`.
             * @default null
             */
            permission_mode: string | null;
            /**
             * @description Whether a run pushes its work and opens a pull request. While that pull request is open,
             *     later runs add to it.
             * @default false
             */
            pr: boolean;
            /**
             * @description The message that each run starts with.
             * @default
             */
            prompt: string;
            /** @default null */
            provider: components["schemas"]["Provider"] | null;
            /**
             * @default {
             *       "base": null,
             *       "draft": false,
             *       "title": null
             *     }
             */
            pull_request: components["schemas"]["PullRequestOptions"];
            /**
             * @description The branch, tag or commit of the first repository to start from, unless the triggering
             *     event names one.
             * @default null
             */
            ref: string | null;
            /** @default [] */
            repositories: components["schemas"]["Repository"][];
            /**
             * @description The IANA time zone of `cron`, such as `Europe/Paris`.
             * @default UTC
             */
            timezone: string;
            /**
             * Format: int64
             * @description Increases with each change. A write that carries an older version fails with 409.
             * @default null
             */
            version: number | null;
        };
        /** @description The token that fires a routine. It is not shown again. */
        RoutineToken: {
            fire_url: string;
            token: components["schemas"]["Secret"];
        };
        /** @description One run of a routine. It ends when its session's first turn does. */
        Run: {
            code?: components["schemas"]["ErrorCode"] | null;
            /** Format: double */
            cost_usd: number;
            /** Format: date-time */
            created_at: string;
            /** @description The tools whose permission prompts were denied, up to 100. */
            denied_tools: string[];
            /** @description For a repository's trigger, the event that started the run. */
            event?: string | null;
            fault?: components["schemas"]["Fault"] | null;
            /** Format: date-time */
            finished_at?: string | null;
            /**
             * @description Whether berth was down or behind at the scheduled time. One late run replaces all the runs
             *     that were missed.
             */
            late: boolean;
            /** @description The URL of the run's pull request. */
            pull_request?: string | null;
            /** @description Why the run did not succeed. */
            reason?: string | null;
            /** @description The hosts that the proxy denied, up to 100. */
            refused_hosts: string[];
            routine_id: components["schemas"]["RoutineId"];
            run_id: components["schemas"]["RunId"];
            /** Format: date-time */
            scheduled_for?: string | null;
            session_id?: components["schemas"]["SessionId"] | null;
            status: components["schemas"]["RunStatus"];
            trigger: components["schemas"]["Source"];
            /** @description The session's page in the console. */
            url?: string | null;
        };
        RunId: string;
        /**
         * @description The status of a routine's run.
         * @enum {string}
         */
        RunStatus: "running" | "succeeded" | "failed" | "skipped" | "cancelled";
        /** @description The settings of a routine that say when it is due. */
        ScheduleSpec: {
            at?: string[];
            cron: string[];
            timezone: string;
        };
        /** @description A text in which a search found some of its words. */
        SearchMatch: {
            /** @description The text, or an excerpt of a prompt, split where the words start and end. */
            parts: components["schemas"]["TextPart"][];
            source: components["schemas"]["MatchSource"];
            /**
             * Format: int32
             * @description The turn of a prompt.
             */
            turn?: number | null;
        };
        /** @description A key or token. */
        Secret: string;
        SecretId: string;
        /** @description Which sessions' results the caller has seen. */
        Seen: {
            session_id?: components["schemas"]["SessionId"] | null;
            /**
             * Format: date-time
             * @description The latest `changed_at` that the caller has seen. Later results stay unseen.
             */
            through?: string | null;
        };
        /** @description The receipt for a stored message. */
        Sent: {
            /**
             * Format: int64
             * @description The number of the message's event.
             */
            event: number;
            session_id: components["schemas"]["SessionId"];
            state: components["schemas"]["State"];
            /**
             * Format: int32
             * @description The turn that will answer the message.
             */
            turn: number;
            /** @description The session's page in the console. */
            url: string;
        };
        /** @description A session: a conversation with an agent, and the sandbox that it works in. */
        Session: {
            agent: components["schemas"]["AgentKind"];
            /** @description Whether auto-fix is on. */
            auto_fix: boolean;
            /** @description Whether the session is still `running` because of background jobs from finished turns. */
            background_jobs: boolean;
            becomes?: components["schemas"]["State"] | null;
            /** @description The branch that the session works on. */
            branch: string;
            budget: components["schemas"]["Budget"];
            /** @description Whether the session has failed with messages that a retry would run. */
            can_retry: boolean;
            /** @description Why the latest checkpoint could not be stored. */
            checkpoint_error?: string | null;
            code?: components["schemas"]["ErrorCode"] | null;
            /** @description The names of the connectors that the session may use. */
            connectors: string[];
            /** Format: date-time */
            created_at: string;
            /**
             * Format: int32
             * @description The oldest turn that has not finished.
             */
            current_turn?: number | null;
            /** @description The environment's name. */
            environment: string;
            environment_id: components["schemas"]["EnvironmentId"];
            /** @description Why the session failed. */
            error?: string | null;
            forked_from?: components["schemas"]["SessionId"] | null;
            /** @description Whether the session has run a turn or is a fork. Only then can it be forked or unarchived. */
            has_begun: boolean;
            /**
             * Format: int64
             * @description The number of the newest event.
             */
            last_event: number;
            /** @description In the results of a search, where its words were found. */
            matches?: components["schemas"]["SearchMatch"][];
            /** @description The model of the next turn, if one was chosen. */
            model: string | null;
            /** @description The owner's email address. */
            owner: string;
            owner_id: components["schemas"]["UserId"];
            /** @description The permission mode of the next turn. The shell agent has none. */
            permission_mode: string | null;
            /** @description The prompts that are waiting for an answer. */
            prompts: components["schemas"]["Prompt"][];
            provider?: components["schemas"]["Provider"] | null;
            /** @description The first of `pull_requests`. */
            pull_request?: string | null;
            /**
             * @description The URLs of the pull requests that the session opened or continues, at most one for each
             *     repository.
             */
            pull_requests: string[];
            /** @description The turns whose messages are waiting to start. */
            queued_turns: number[];
            /** @description The branch, tag or commit that the session started from, if one was chosen. */
            ref?: string | null;
            repositories: components["schemas"]["Repository"][];
            routine_id?: components["schemas"]["RoutineId"] | null;
            session_id: components["schemas"]["SessionId"];
            /** @description Whether every user may read the session. */
            shared: boolean;
            state: components["schemas"]["State"];
            /** @description The start-up steps that have finished. */
            steps: components["schemas"]["Step"][];
            /** @description Why the session was suspended. */
            suspended_because?: string | null;
            title: string;
            /**
             * Format: int32
             * @description The number of messages sent.
             */
            turns: number;
            upload?: components["schemas"]["Upload"] | null;
            /** @description The session's page in the console. */
            url: string;
            usage: components["schemas"]["Usage"];
            /** @description Why the session is still queued. */
            waiting?: string | null;
        };
        /** @description The sessions that need the same thing. */
        SessionGroup: {
            attention: components["schemas"]["Attention"];
            /** @description The sessions that changed last, the latest first. */
            sessions: components["schemas"]["SessionSummary"][];
            /**
             * Format: int64
             * @description How many sessions the group has, including those that are not listed.
             */
            total: number;
        };
        SessionId: string;
        /** @description What a runner needs of the profiles before it has their files. */
        SessionProfiles: {
            /** @description The team's managed settings for the session's agent. */
            managed_settings?: string | null;
            /** @description The names of the plugins. */
            plugins: string[];
            /** @description The profiles that apply. The later wins where both have the same name. */
            scopes: components["schemas"]["ProfileScope"][];
            /** @description Changes whenever a file does. */
            version: components["schemas"]["Digest"];
        };
        /** @description A session in an overview. */
        SessionSummary: {
            /**
             * Format: date-time
             * @description When the session last began or ended a turn, or needed something else.
             */
            changed_at: string;
            /** @description The environment's name. */
            environment: string;
            pull_request?: string | null;
            repositories: components["schemas"]["Repository"][];
            routine_id?: components["schemas"]["RoutineId"] | null;
            session_id: components["schemas"]["SessionId"];
            state: components["schemas"]["State"];
            title: string;
            /** @description Whether a turn has ended since the owner last looked. */
            unseen: boolean;
        };
        /** @description A short-lived token that identifies a session. */
        SessionToken: {
            /** Format: int64 */
            expires_in_secs: number;
            token: components["schemas"]["Secret"];
        };
        /** @description A change to a session. Omitted fields are not changed. */
        SessionUpdate: {
            /** @description One line of up to 200 characters. */
            title?: string | null;
        };
        /** @description One setting's old and new value. */
        SettingChange: {
            from: unknown;
            /** @description The setting's field name in the API. */
            name: string;
            to: unknown;
        };
        /** @description Which shell to join. */
        ShellChoice: "unattended" | "new" | {
            /** Format: int32 */
            number: number;
        } | {
            /** @description The shell that the client was in. Numbers are used again, so `key` must match too. */
            resume: {
                /** Format: int32 */
                key: number;
                /** Format: int32 */
                number: number;
                /** Format: int64 */
                position?: number | null;
            };
        };
        /** @description The ways to sign in other than with a token. */
        SignInOptions: {
            /** @description Whether an OpenID Connect provider is configured. */
            oidc: boolean;
        };
        /** @description A request to sign a commit or tag. */
        Signable: {
            /** @description The SHA-512 of a commit or a tag, in hexadecimal. */
            sha512: string;
        };
        /** @description The signature of a commit or tag. */
        Signature: {
            /** @description An SSH signature in the namespace `git`, as `ssh-keygen -Y sign` writes it. */
            signature: string;
        };
        /** @description The key that verifies sessions' commits. */
        SigningKey: {
            /** @description The public key, in the format of `authorized_keys`. */
            public_key: string;
        };
        /** @description The filesystem after checkout and setup, as one layer above the image. */
        Snapshot: {
            image?: components["schemas"]["Layer"] | null;
            /** @description The cache key. */
            key: components["schemas"]["Digest"];
            /** @description The digest of the environment's cache key files when the snapshot was built. */
            key_files: components["schemas"]["Digest"];
            layer: components["schemas"]["Layer"];
        };
        /** @description The response to a runner that needs a snapshot. */
        SnapshotGrant: {
            /** @enum {string} */
            grant: "ready";
            snapshot: components["schemas"]["Snapshot"];
        } | {
            /** @enum {string} */
            grant: "build";
            key: components["schemas"]["Digest"];
        } | {
            /** @enum {string} */
            grant: "wait";
        };
        /** @description A runner's request for a session's snapshot. */
        SnapshotQuery: {
            devcontainer?: components["schemas"]["Digest"] | null;
            /** @description The image that the runner has mounted. */
            image: components["schemas"]["ImageContent"];
            outdated?: components["schemas"]["Digest"] | null;
            /** @description Whether the server should delay its response while another session builds the snapshot. */
            wait: boolean;
        };
        /** @description The size and age of a snapshot: the cached result of checkout and setup. */
        SnapshotSummary: {
            /** Format: int64 */
            bytes: number;
            /** Format: date-time */
            created_at: string;
        };
        /**
         * @description The kind of trigger that started a run or turn.
         * @enum {string}
         */
        Source: "schedule" | "manual" | "api" | "github" | "auto_fix" | "pull_request" | "add_repository";
        /** @description Why the runner for a work order could not be started. */
        SpawnFailure: {
            /**
             * @description Whether the machine may have been created despite the failure. If so, it counts against the
             *     limit until its time to register has passed.
             */
            may_exist?: boolean;
            /** @description The reason, which is shown to the session's owner. */
            message: string;
            /** @description Whether another attempt may succeed. */
            retryable: boolean;
        };
        /**
         * @description The progress of finding a runner for a queued session.
         * @enum {string}
         */
        SpawnState: "placed" | "pending" | "ordered" | "backing_off" | "circuit_broken";
        /**
         * @description The state of a session.
         * @enum {string}
         */
        State: "queued" | "starting" | "running" | "needs_input" | "idle" | "suspended" | "failed" | "archived";
        /** @description A finished start-up step. */
        Step: {
            /**
             * Format: int64
             * @description How long the step took, in milliseconds.
             */
            ms: number;
            name: components["schemas"]["StepName"];
            status: components["schemas"]["StepStatus"];
        };
        /**
         * @description A step in starting a session.
         * @enum {string}
         */
        StepName: "image" | "checkout" | "setup" | "agent";
        /**
         * @description How a start-up step ended.
         * @enum {string}
         */
        StepStatus: "done" | "cached" | "skipped" | "failed";
        /** @description The limits on what the server stores for one session. */
        StorageLimits: {
            /**
             * Format: int64
             * @description The part of `layer_bytes` that only the checkpoints of earlier turns need.
             */
            checkpoint_history_bytes: number;
            /**
             * Format: int64
             * @description The number of proxy decisions.
             */
            egress_records: number;
            /**
             * Format: int64
             * @description The size of the session's uploaded layers and exports. The same limit applies to a user's
             *     unused uploads.
             */
            layer_bytes: number;
            /**
             * Format: int64
             * @description The stored size of the session's events.
             */
            log_bytes: number;
            /**
             * Format: int32
             * @description The number of messages that are waiting for a turn.
             */
            queued_messages: number;
        };
        /** @description The server's free disk space and storage limits. */
        StorageStatus: {
            /**
             * Format: int64
             * @description The free space on the database's disk or the layers' disk, whichever has less. Absent with
             *     PostgreSQL and S3.
             */
            free_bytes?: number | null;
            limits: components["schemas"]["StorageLimits"];
            /** @description Present while disk space is low. It says which requests are refused, and what to do. */
            problem?: string | null;
            /**
             * Format: int64
             * @description What remains of the disk space that the server reserves for when the disk is full. Absent
             *     with PostgreSQL.
             */
            reserve_bytes?: number | null;
        };
        /** @description An event with its position in the session's log. */
        StoredEvent: components["schemas"]["Event"] & {
            /**
             * Format: int64
             * @description The event's number. Numbers start at 1 and have no gaps. It is also the SSE event id.
             */
            seq: number;
            /** @description The session's state after this event. */
            state: components["schemas"]["State"];
            /** Format: date-time */
            time: string;
        };
        /**
         * @description A text message on a stream's WebSocket, after the request. Binary messages are the stream's
         *     bytes.
         */
        StreamMessage: {
            message: string;
            /** @enum {string} */
            type: "waiting";
        } | {
            /** @enum {string} */
            type: "open";
        } | {
            /** @enum {string} */
            type: "end";
        } | {
            error: components["schemas"]["ApiError"];
            /** @enum {string} */
            type: "error";
        } | {
            /** @enum {string} */
            type: "unknown";
        };
        /** @description What a stream is for. It is the client's first message on the WebSocket, as JSON text. */
        StreamRequest: {
            /** @enum {string} */
            kind: "connect";
            /** Format: int32 */
            port: number;
        } | {
            /** @enum {string} */
            kind: "preview";
            /** Format: int32 */
            port: number;
        } | {
            /** @enum {string} */
            kind: "ports";
        } | (components["schemas"]["CopyIn"] & {
            /** @enum {string} */
            kind: "copy_in";
        }) | (components["schemas"]["CopyOut"] & {
            /** @enum {string} */
            kind: "copy_out";
        }) | (components["schemas"]["ListFiles"] & {
            /** @enum {string} */
            kind: "list_files";
        }) | (components["schemas"]["ReadFile"] & {
            /** @enum {string} */
            kind: "read_file";
        }) | (components["schemas"]["Exec"] & {
            /** @enum {string} */
            kind: "exec";
        }) | (components["schemas"]["JoinShell"] & {
            /** @enum {string} */
            kind: "shell";
        }) | {
            /** @enum {string} */
            kind: "shells";
        } | {
            /** @enum {string} */
            kind: "end_shell";
            /** Format: int32 */
            number: number;
        } | {
            /** @enum {string} */
            kind: "ssh";
        };
        /**
         * @description The format of a webhook's body.
         * @enum {string}
         */
        Style: "json" | "slack";
        /** @description The settings that apply to all users. */
        Team: {
            /**
             * @default {
             *       "cpus": null,
             *       "denied_hosts": [],
             *       "disk_bytes": null,
             *       "images": [],
             *       "memory_bytes": null,
             *       "network": null
             *     }
             */
            ceilings: components["schemas"]["Ceilings"];
            /**
             * @description The name or id of a shared environment, for users who have not chosen a default.
             * @default null
             */
            default_environment: string | null;
            /**
             * Format: int64
             * @description Increases with each change. A write that carries an older version fails with 409.
             * @default null
             */
            version: number | null;
        };
        /** @description A terminal for a command. */
        Terminal: {
            /**
             * @description The client's `TERM`. It is used only if the image knows it.
             * @default
             */
            name: string;
            /**
             * @default {
             *       "columns": 0,
             *       "rows": 0
             *     }
             */
            size: components["schemas"]["TerminalSize"];
        };
        /** @description A terminal's size in characters. */
        TerminalSize: {
            /** Format: int32 */
            columns: number;
            /** Format: int32 */
            rows: number;
        };
        /** @description A part of a text that a search matched. */
        TextPart: {
            /** @description Whether this part is one of the words. */
            is_match: boolean;
            text: string;
        };
        /** @description A token that authenticates a user. */
        Token: {
            /** Format: date-time */
            created_at: string;
            /** @description In a list: whether this is the token of the request. */
            current: boolean;
            /**
             * Format: date-time
             * @description Absent if the token never expires.
             */
            expires_at?: string | null;
            kind: components["schemas"]["TokenKind"];
            /**
             * @description In a list: whether the token of the request was made with this one, as a browser's is with
             *     the terminal's that ran `berth open`.
             */
            made_current: boolean;
            name: string;
            token?: components["schemas"]["Secret"] | null;
            token_id: string;
        };
        /**
         * @description How a token is used.
         * @enum {string}
         */
        TokenKind: "api" | "browser" | "link";
        /** @description The three parts of the trusted list. */
        TrustedHosts: {
            /** @description The hosts that berth ships with. */
            built_in: components["schemas"]["HostRule"][];
            /** @description The hosts that the operator added. */
            operator: components["schemas"]["HostRule"][];
            /** @description The package registries that were found by probing the images' package managers. */
            registries: components["schemas"]["Host"][];
        };
        /** @description How a turn ended. */
        TurnOutcome: {
            code?: components["schemas"]["ErrorCode"] | null;
            /** @description Why the turn failed. */
            error?: string | null;
            /**
             * Format: int32
             * @description 0 on success. 125 means that berth failed, and 130 that the turn was interrupted.
             */
            exit_code: number;
            /** @description The agent's final reply. */
            reply?: string | null;
            /**
             * Format: double
             * @description The session's cost so far, if the agent reports it. Only Claude Code does.
             */
            total_cost_usd?: number | null;
            /** Format: int32 */
            turn: number;
        };
        /** @description What a turn starts with. Its message can no longer change. */
        TurnStart: {
            settings: components["schemas"]["AgentSettings"];
            /** @description The message's text, if it was edited. */
            text?: string | null;
        };
        /**
         * @description A git bundle that was sent to `/v1/uploads`. Its first ref is a commit with the uncommitted
         *     work, whose parent is `head`. Branches and tags may follow.
         */
        Upload: {
            digest: components["schemas"]["Digest"];
            /** @description The commit that was checked out. */
            head: string;
            /** @description The name of the checkout's directory. */
            name: string;
            /** @description For a shallow clone, the commits whose parents are missing. */
            shallow?: string[];
        };
        /**
         * @description The cost, tokens and time that were used. Token counts are those that the model API reported to
         *     the proxy.
         */
        Usage: {
            /**
             * Format: int64
             * @default 0
             */
            cache_read_tokens: number;
            /**
             * Format: int64
             * @default 0
             */
            cache_write_tokens: number;
            /**
             * Format: double
             * @default 0
             */
            cost_usd: number;
            /**
             * Format: int64
             * @default 0
             */
            input_tokens: number;
            /**
             * Format: int64
             * @default 0
             */
            output_tokens: number;
            /**
             * Format: double
             * @description How long a runner was occupied, including idle time.
             * @default 0
             */
            sandbox_seconds: number;
        };
        /** @description The usage in a period. */
        UsageReport: {
            /** @description The UTC days that have any usage, oldest first. */
            days: components["schemas"]["DailyUsage"][];
            /** @description The breakdown, highest cost first. */
            rows: components["schemas"]["UsageRow"][];
            /**
             * Format: date-time
             * @description The start of the period. Usage is stored by the hour, so this is the start of an hour.
             */
            since: string;
            total: components["schemas"]["Usage"];
        };
        /** @description The usage for one combination of user, environment and routine. */
        UsageRow: components["schemas"]["Usage"] & {
            /** @description The environment's name. */
            environment: string;
            environment_id: components["schemas"]["EnvironmentId"];
            /** @description The routine's name, or its id if it has been deleted. */
            routine?: string | null;
            routine_id?: components["schemas"]["RoutineId"] | null;
            /**
             * Format: int64
             * @description The number of sessions.
             */
            sessions: number;
            /** @description The user's email address. */
            user: string;
            user_id: components["schemas"]["UserId"];
        };
        /** @description The routines that run in an environment. */
        UsedBy: {
            /**
             * Format: int64
             * @description The number of other users' routines. Their names are private.
             */
            other_users_routines: number;
            /** @description The names of the caller's routines. */
            routines: string[];
        };
        /** @description A person who can use this server. */
        User: {
            /** Format: date-time */
            created_at: string;
            /** @description A disabled user cannot sign in or use a token. */
            disabled: boolean;
            email: string;
            git_identity?: components["schemas"]["GitIdentity"] | null;
            /** @description The limits on all of this user's sessions together. */
            limits: components["schemas"]["Limits"];
            role: components["schemas"]["Role"];
            user_id: components["schemas"]["UserId"];
        };
        /** @description A change to a user. Omitted fields are not changed. */
        UserChange: {
            /**
             * @description Disabling a user revokes their tokens and pool secrets, archives their sessions and pauses
             *     their routines.
             */
            disabled?: boolean | null;
            role?: components["schemas"]["Role"] | null;
        };
        UserId: string;
        /** @description A file with one `KEY=value` on each line. */
        VariablesFile: {
            text: string;
        };
        /** @description The settings for Google Cloud's Vertex AI. */
        Vertex: {
            /** @description The default is the service account's project. */
            project?: string | null;
            /** @description The default is `global`. */
            region?: string | null;
        };
        /** @description A stored webhook. */
        Webhook: components["schemas"]["WebhookSettings"] & {
            /** @description Why the last delivery failed. */
            error?: string | null;
            /** @description The host of the webhook's URL. */
            host: components["schemas"]["HostRule"];
            secret?: components["schemas"]["Secret"] | null;
        };
        /** @description A webhook's settings, without its URL. */
        WebhookSettings: {
            /** @description The events to send. An empty list means all of them. */
            events?: components["schemas"]["Occasion"][];
            format: components["schemas"]["Style"];
            name: string;
            /** @description Whether to skip turns that a person started. */
            unattended_only?: boolean;
        };
    };
    responses: never;
    parameters: never;
    requestBodies: never;
    headers: never;
    pathItems: never;
}
export type $defs = Record<string, never>;
export interface operations {
    health: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": Record<string, unknown>;
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    metrics: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "text/plain": unknown;
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    describe: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": Record<string, unknown>;
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    readiness: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": Record<string, unknown>;
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    list_agents: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Agent"][];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    add_agent: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                name: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["CustomAgent"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Agent"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    remove_agent: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                name: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    import_agent: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                name: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["AgentImport"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Agent"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    install_agent: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                name: string;
            };
            cookie?: never;
        };
        requestBody?: {
            content: {
                "application/json": components["schemas"]["AgentInstall"] | null;
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Session"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    upload_attachment: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                digest: string;
            };
            cookie?: never;
        };
        requestBody?: {
            content: {
                "application/octet-stream": unknown;
            };
        };
        responses: {
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    export_audit: {
        parameters: {
            query?: {
                since?: string | null;
                /** @description The id of the last entry that the caller has. */
                after?: string | null;
                /** @description Only the entries before the one with this id. With `latest`, this gives the next page. */
                before?: string | null;
                /** @description Whether to return the latest 100 entries instead, newest first. */
                latest?: boolean;
                /** @description Only the requests of the user with this id or address. */
                user?: string | null;
                /**
                 * @description Only the entries with all of these words, in any letter case, in `summary`, `action`,
                 *     `path`, `via` or `detail`.
                 */
                search?: string | null;
                /** @description Only the requests that were refused or failed. */
                failed?: boolean;
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/x-ndjson": components["schemas"]["AuditEntry"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    put_blob: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                digest: string;
            };
            cookie?: never;
        };
        requestBody?: {
            content: {
                "application/octet-stream": unknown;
            };
        };
        responses: {
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    fire_routine: {
        parameters: {
            query?: never;
            header?: {
                /** @description A repeated request returns the first session. */
                "Idempotency-Key"?: string | null;
            };
            path: {
                routine: string;
            };
            cookie?: never;
        };
        requestBody?: {
            content: {
                "application/json": components["schemas"]["Fire"] | null;
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Fired"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    commit_key: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["SigningKey"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    key_set: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": Record<string, unknown>;
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    rotate_key: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    list_pools: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Pool"][];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    create_pool: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["NewPool"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["PoolWithSecret"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    show_pool: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                pool: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["PoolDetail"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    delete_pool: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                pool: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    retry: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                pool: string;
                session: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    add_secret: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                pool: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["PoolWithSecret"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    revoke_secret: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                pool: string;
                secret: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    list_connections: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Connections"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    connect_git: {
        parameters: {
            query?: {
                /** @description The URL of a repository on the host, on which the token is tried first. */
                repository?: string | null;
                /** @description The kind of host. If none has ever been given, it is detected. */
                forge?: ("github" | "gitlab" | "gitea" | "plain") | null;
            };
            header?: never;
            path: {
                host: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["GitLogin"];
            };
        };
        responses: {
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    disconnect_git: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                host: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    rotate_git_receiver: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                host: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Receiver"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    remove_git_receiver: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                host: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    link: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                host: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["Authorisation"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["App"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    unlink: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                host: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    begin_link: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                host: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["AuthorisationRequest"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    rotate_receiver: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                host: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Receiver"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    remove_receiver: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                host: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    connect_model: {
        parameters: {
            query?: {
                /** @description Whether to discard the provider's stored settings. */
                replace?: boolean;
                /**
                 * @description The stored key's `url` when the caller read it, or an empty string if there was no key. If
                 *     it has changed since, the request fails with 409.
                 */
                expected_url?: string;
                /** @description Whether to change only the settings, and keep the stored key. The host must stay the same. */
                keep_key?: boolean;
                /** @description Whether sessions that could use several providers are to use this one. */
                prefer?: boolean;
                /** @description Whether to store the key without trying it. */
                no_verify?: boolean;
            };
            header?: never;
            path: {
                scope: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["ModelLogin"];
            };
        };
        responses: {
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    disconnect_model: {
        parameters: {
            query?: {
                /** @description It may be left out if the scope has only one key. */
                provider?: components["schemas"]["Provider"] | null;
            };
            header?: never;
            path: {
                scope: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    begin_connector_sign_in: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["NewConnectorSignIn"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ConnectorSignIn"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    finish_connector_sign_in: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["ConnectorSignInResult"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Connector"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    list_connectors: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Connector"][];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    add_connector: {
        parameters: {
            query?: {
                /** @description Whether to replace one that has this name. Otherwise that is refused with 409. */
                replace?: boolean;
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["NewConnector"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Connector"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    remove_connector: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                name: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    update_connector: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                name: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["ConnectorUpdate"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Connector"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    test_connector: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                name: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Connector"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    declare: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": {
                    /** @default [] */
                    environments?: {
                        /**
                         * @description The agent for sessions that do not choose one.
                         * @default claude
                         */
                        agent?: components["schemas"]["AgentKind"];
                        /**
                         * @description The allowed hosts. With the network level `trusted`, they are added to the trusted list.
                         * @default []
                         */
                        allow?: components["schemas"]["HostRule"][];
                        /**
                         * @description Whether the agent may ask the model's servers to fetch URLs for it, at network levels below
                         *     `full`.
                         * @default false
                         */
                        allow_model_fetch?: boolean;
                        /**
                         * @description Paths or globs in the repositories. The snapshot is rebuilt when their content changes.
                         * @default []
                         */
                        cache_key_files?: string[];
                        /**
                         * @description The shell command that runs the first repository's tests. The agent is told of it.
                         * @default null
                         */
                        check?: string | null;
                        /**
                         * Format: int32
                         * @description How many commits of each branch to clone. The default is the whole history.
                         * @default null
                         */
                        clone_depth?: number | null;
                        /**
                         * @description Whether commits get a trailer that links to their session.
                         * @default true
                         */
                        commit_trailer?: boolean;
                        /**
                         * @description The connectors that its sessions get, by name. Each user's own are used.
                         * @default []
                         */
                        connectors?: string[];
                        /**
                         * Format: double
                         * @description The sandbox's CPU limit, in cores.
                         * @default 4
                         */
                        cpus?: number;
                        /**
                         * @description Sessions use the first repository's dev container. This is the path of its
                         *     `devcontainer.json`, or of a folder to look for one in. `.` is the repository's root.
                         * @default null
                         */
                        devcontainer?: string | null;
                        /**
                         * Format: int64
                         * @description The sandbox's disk limit. The default is a third of the runner's disk, up to 100 GiB.
                         * @default null
                         */
                        disk_bytes?: number | null;
                        /**
                         * @description Whether sessions can run Docker. In a container, that lets them use more of the host's
                         *     kernel.
                         * @default false
                         */
                        docker?: boolean;
                        /**
                         * Format: int64
                         * @description How long a session may be idle before it is suspended.
                         * @default 1800
                         */
                        idle_timeout_secs?: number;
                        /**
                         * @description The name of the image that sandboxes start from.
                         * @default default
                         */
                        image?: string;
                        /**
                         * @description Whether the network level `custom` also allows the trusted list.
                         * @default false
                         */
                        include_trusted?: boolean;
                        /** @default needed */
                        inspect?: components["schemas"]["Inspect"];
                        /**
                         * Format: int64
                         * @description The sandbox's memory limit.
                         * @default 17179869184
                         */
                        memory_bytes?: number;
                        /** @default  */
                        name?: string;
                        /** @default trusted */
                        network?: components["schemas"]["NetworkLevel"];
                        /**
                         * @description The id or name of the pool that runs its sessions. The default is the built-in pool.
                         * @default null
                         */
                        pool?: string | null;
                        /**
                         * @description Patterns for branches that a session may push besides its own. `*` matches any characters.
                         * @default []
                         */
                        push_branches?: string[];
                        /**
                         * @description Set this if the setup script writes only to `/workspace` and `/root`. A sidecar pod caches
                         *     the script's result only if this is set.
                         * @default false
                         */
                        setup_in_volumes?: boolean;
                        /**
                         * @description A bash script that runs after checkout. Its result is cached as a snapshot.
                         * @default null
                         */
                        setup_script?: string | null;
                        /**
                         * Format: int64
                         * @description The timeout for checkout, for the setup script and for the start script, each counted
                         *     separately.
                         * @default 1800
                         */
                        setup_timeout_secs?: number;
                        /**
                         * @description Whether every user may start sessions in this environment.
                         * @default false
                         */
                        shared?: boolean;
                        /**
                         * @description Set this to install nothing when there is no setup script. Otherwise berth detects each
                         *     repository's toolchains and dependencies, and installs those.
                         * @default false
                         */
                        skip_detection?: boolean;
                        /**
                         * @description A bash script that runs each time a sandbox starts.
                         * @default null
                         */
                        start_script?: string | null;
                        /**
                         * @description Environment variables for the sandbox.
                         * @default {}
                         */
                        variables?: {
                            [key: string]: string;
                        };
                        /**
                         * Format: int64
                         * @description Increases with each change. A write that carries an older version fails with 409.
                         * @default null
                         */
                        version?: number | null;
                    }[];
                    /** @default [] */
                    routines?: {
                        /** @default null */
                        agent?: components["schemas"]["AgentKind"] | null;
                        /**
                         * @description Whether a scheduled run starts while another run is still going.
                         * @default false
                         */
                        allow_overlap?: boolean;
                        /**
                         * @description Claude Code permission rules to approve, in addition to its shell, file and search tools.
                         * @default []
                         */
                        allowed_tools?: string[];
                        /**
                         * @description Times at which to run once.
                         * @default []
                         */
                        at?: string[];
                        /** @default null */
                        auto_fix?: {
                            /**
                             * @description The bots whose comments and reviews also start a turn.
                             * @default []
                             */
                            bots?: components["schemas"]["Bots"];
                            /**
                             * Format: int32
                             * @description The maximum number of turns that auto-fix starts.
                             * @default 5
                             */
                            max_attempts?: number;
                            /**
                             * Format: double
                             * @description The limit on the model's cost in those turns together, in US dollars. `null` removes the
                             *     limit.
                             * @default 25
                             */
                            max_cost_usd?: number | null;
                            /**
                             * @description The message for each of those turns, instead of berth's default. The shell agent requires
                             *     one.
                             * @default null
                             */
                            prompt?: string | null;
                        } | null;
                        /** @description The limits of one session, over all its turns. */
                        budget?: {
                            /**
                             * Format: double
                             * @description The limit on the model's cost, in US dollars.
                             * @default null
                             */
                            max_cost_usd?: number | null;
                            /**
                             * Format: int64
                             * @description The limit on the time spent in the state `running`.
                             * @default null
                             */
                            max_time_secs?: number | null;
                        };
                        /**
                         * @description The owner's connectors that each run gets, besides the environment's.
                         * @default []
                         */
                        connectors?: string[];
                        /**
                         * @description Schedules. Each is a cron expression with five fields, or a preset such as `@daily`.
                         * @default []
                         */
                        cron?: string[];
                        /**
                         * @description An environment's name or id. If omitted, an existing routine keeps its environment, and a
                         *     new one gets the caller's default.
                         * @default null
                         */
                        environment?: string | null;
                        /**
                         * @description The events in its repositories that start a run, on any kind of git host.
                         * @default []
                         */
                        github?: components["schemas"]["GitHubTrigger"][];
                        /** @description The limits on all sessions of a user or a routine together. */
                        limits?: {
                            /**
                             * Format: double
                             * @description The limit on the model's cost per day, in US dollars. A day starts at midnight UTC.
                             * @default null
                             */
                            max_daily_cost_usd?: number | null;
                            /**
                             * Format: int32
                             * @description The limit on sessions that are queued, starting, running or waiting for input.
                             * @default null
                             */
                            max_sessions?: number | null;
                        };
                        /**
                         * Format: int32
                         * @description The limit on runs started by the fire route and by events, counted together.
                         * @default 60
                         */
                        max_runs_per_hour?: number;
                        /** @default null */
                        model?: string | null;
                        /** @default  */
                        name?: string;
                        /**
                         * Format: int32
                         * @description The routine is paused after this many failed runs in a row. 0 means never.
                         * @default 5
                         */
                        pause_after_failures?: number;
                        /**
                         * @description The permission mode, such as `plan`. Only Claude Code has `auto`.
                         * @default null
                         */
                        permission_mode?: string | null;
                        /**
                         * @description Whether a run pushes its work and opens a pull request. While that pull request is open,
                         *     later runs add to it.
                         * @default false
                         */
                        pr?: boolean;
                        /**
                         * @description The message that each run starts with.
                         * @default
                         */
                        prompt?: string;
                        /** @default null */
                        provider?: components["schemas"]["Provider"] | null;
                        /** @description The user's options for a session's pull requests. */
                        pull_request?: {
                            /**
                             * @description The branch of the first repository to merge into. The default is the branch that the
                             *     session started from.
                             * @default null
                             */
                            base?: string | null;
                            /** @default false */
                            draft?: boolean;
                            /**
                             * @description If omitted, the agent writes the title.
                             * @default null
                             */
                            title?: string | null;
                        };
                        /**
                         * @description The branch, tag or commit of the first repository to start from, unless the triggering
                         *     event names one.
                         * @default null
                         */
                        ref?: string | null;
                        /** @default [] */
                        repositories?: components["schemas"]["Repository"][];
                        /**
                         * @description The IANA time zone of `cron`, such as `Europe/Paris`.
                         * @default UTC
                         */
                        timezone?: string;
                        /**
                         * Format: int64
                         * @description Increases with each change. A write that carries an older version fails with 409.
                         * @default null
                         */
                        version?: number | null;
                    }[];
                };
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Applied"][];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    preview_declarations: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": {
                    /** @default [] */
                    environments?: {
                        /**
                         * @description The agent for sessions that do not choose one.
                         * @default claude
                         */
                        agent?: components["schemas"]["AgentKind"];
                        /**
                         * @description The allowed hosts. With the network level `trusted`, they are added to the trusted list.
                         * @default []
                         */
                        allow?: components["schemas"]["HostRule"][];
                        /**
                         * @description Whether the agent may ask the model's servers to fetch URLs for it, at network levels below
                         *     `full`.
                         * @default false
                         */
                        allow_model_fetch?: boolean;
                        /**
                         * @description Paths or globs in the repositories. The snapshot is rebuilt when their content changes.
                         * @default []
                         */
                        cache_key_files?: string[];
                        /**
                         * @description The shell command that runs the first repository's tests. The agent is told of it.
                         * @default null
                         */
                        check?: string | null;
                        /**
                         * Format: int32
                         * @description How many commits of each branch to clone. The default is the whole history.
                         * @default null
                         */
                        clone_depth?: number | null;
                        /**
                         * @description Whether commits get a trailer that links to their session.
                         * @default true
                         */
                        commit_trailer?: boolean;
                        /**
                         * @description The connectors that its sessions get, by name. Each user's own are used.
                         * @default []
                         */
                        connectors?: string[];
                        /**
                         * Format: double
                         * @description The sandbox's CPU limit, in cores.
                         * @default 4
                         */
                        cpus?: number;
                        /**
                         * @description Sessions use the first repository's dev container. This is the path of its
                         *     `devcontainer.json`, or of a folder to look for one in. `.` is the repository's root.
                         * @default null
                         */
                        devcontainer?: string | null;
                        /**
                         * Format: int64
                         * @description The sandbox's disk limit. The default is a third of the runner's disk, up to 100 GiB.
                         * @default null
                         */
                        disk_bytes?: number | null;
                        /**
                         * @description Whether sessions can run Docker. In a container, that lets them use more of the host's
                         *     kernel.
                         * @default false
                         */
                        docker?: boolean;
                        /**
                         * Format: int64
                         * @description How long a session may be idle before it is suspended.
                         * @default 1800
                         */
                        idle_timeout_secs?: number;
                        /**
                         * @description The name of the image that sandboxes start from.
                         * @default default
                         */
                        image?: string;
                        /**
                         * @description Whether the network level `custom` also allows the trusted list.
                         * @default false
                         */
                        include_trusted?: boolean;
                        /** @default needed */
                        inspect?: components["schemas"]["Inspect"];
                        /**
                         * Format: int64
                         * @description The sandbox's memory limit.
                         * @default 17179869184
                         */
                        memory_bytes?: number;
                        /** @default  */
                        name?: string;
                        /** @default trusted */
                        network?: components["schemas"]["NetworkLevel"];
                        /**
                         * @description The id or name of the pool that runs its sessions. The default is the built-in pool.
                         * @default null
                         */
                        pool?: string | null;
                        /**
                         * @description Patterns for branches that a session may push besides its own. `*` matches any characters.
                         * @default []
                         */
                        push_branches?: string[];
                        /**
                         * @description Set this if the setup script writes only to `/workspace` and `/root`. A sidecar pod caches
                         *     the script's result only if this is set.
                         * @default false
                         */
                        setup_in_volumes?: boolean;
                        /**
                         * @description A bash script that runs after checkout. Its result is cached as a snapshot.
                         * @default null
                         */
                        setup_script?: string | null;
                        /**
                         * Format: int64
                         * @description The timeout for checkout, for the setup script and for the start script, each counted
                         *     separately.
                         * @default 1800
                         */
                        setup_timeout_secs?: number;
                        /**
                         * @description Whether every user may start sessions in this environment.
                         * @default false
                         */
                        shared?: boolean;
                        /**
                         * @description Set this to install nothing when there is no setup script. Otherwise berth detects each
                         *     repository's toolchains and dependencies, and installs those.
                         * @default false
                         */
                        skip_detection?: boolean;
                        /**
                         * @description A bash script that runs each time a sandbox starts.
                         * @default null
                         */
                        start_script?: string | null;
                        /**
                         * @description Environment variables for the sandbox.
                         * @default {}
                         */
                        variables?: {
                            [key: string]: string;
                        };
                        /**
                         * Format: int64
                         * @description Increases with each change. A write that carries an older version fails with 409.
                         * @default null
                         */
                        version?: number | null;
                    }[];
                    /** @default [] */
                    routines?: {
                        /** @default null */
                        agent?: components["schemas"]["AgentKind"] | null;
                        /**
                         * @description Whether a scheduled run starts while another run is still going.
                         * @default false
                         */
                        allow_overlap?: boolean;
                        /**
                         * @description Claude Code permission rules to approve, in addition to its shell, file and search tools.
                         * @default []
                         */
                        allowed_tools?: string[];
                        /**
                         * @description Times at which to run once.
                         * @default []
                         */
                        at?: string[];
                        /** @default null */
                        auto_fix?: {
                            /**
                             * @description The bots whose comments and reviews also start a turn.
                             * @default []
                             */
                            bots?: components["schemas"]["Bots"];
                            /**
                             * Format: int32
                             * @description The maximum number of turns that auto-fix starts.
                             * @default 5
                             */
                            max_attempts?: number;
                            /**
                             * Format: double
                             * @description The limit on the model's cost in those turns together, in US dollars. `null` removes the
                             *     limit.
                             * @default 25
                             */
                            max_cost_usd?: number | null;
                            /**
                             * @description The message for each of those turns, instead of berth's default. The shell agent requires
                             *     one.
                             * @default null
                             */
                            prompt?: string | null;
                        } | null;
                        /** @description The limits of one session, over all its turns. */
                        budget?: {
                            /**
                             * Format: double
                             * @description The limit on the model's cost, in US dollars.
                             * @default null
                             */
                            max_cost_usd?: number | null;
                            /**
                             * Format: int64
                             * @description The limit on the time spent in the state `running`.
                             * @default null
                             */
                            max_time_secs?: number | null;
                        };
                        /**
                         * @description The owner's connectors that each run gets, besides the environment's.
                         * @default []
                         */
                        connectors?: string[];
                        /**
                         * @description Schedules. Each is a cron expression with five fields, or a preset such as `@daily`.
                         * @default []
                         */
                        cron?: string[];
                        /**
                         * @description An environment's name or id. If omitted, an existing routine keeps its environment, and a
                         *     new one gets the caller's default.
                         * @default null
                         */
                        environment?: string | null;
                        /**
                         * @description The events in its repositories that start a run, on any kind of git host.
                         * @default []
                         */
                        github?: components["schemas"]["GitHubTrigger"][];
                        /** @description The limits on all sessions of a user or a routine together. */
                        limits?: {
                            /**
                             * Format: double
                             * @description The limit on the model's cost per day, in US dollars. A day starts at midnight UTC.
                             * @default null
                             */
                            max_daily_cost_usd?: number | null;
                            /**
                             * Format: int32
                             * @description The limit on sessions that are queued, starting, running or waiting for input.
                             * @default null
                             */
                            max_sessions?: number | null;
                        };
                        /**
                         * Format: int32
                         * @description The limit on runs started by the fire route and by events, counted together.
                         * @default 60
                         */
                        max_runs_per_hour?: number;
                        /** @default null */
                        model?: string | null;
                        /** @default  */
                        name?: string;
                        /**
                         * Format: int32
                         * @description The routine is paused after this many failed runs in a row. 0 means never.
                         * @default 5
                         */
                        pause_after_failures?: number;
                        /**
                         * @description The permission mode, such as `plan`. Only Claude Code has `auto`.
                         * @default null
                         */
                        permission_mode?: string | null;
                        /**
                         * @description Whether a run pushes its work and opens a pull request. While that pull request is open,
                         *     later runs add to it.
                         * @default false
                         */
                        pr?: boolean;
                        /**
                         * @description The message that each run starts with.
                         * @default
                         */
                        prompt?: string;
                        /** @default null */
                        provider?: components["schemas"]["Provider"] | null;
                        /** @description The user's options for a session's pull requests. */
                        pull_request?: {
                            /**
                             * @description The branch of the first repository to merge into. The default is the branch that the
                             *     session started from.
                             * @default null
                             */
                            base?: string | null;
                            /** @default false */
                            draft?: boolean;
                            /**
                             * @description If omitted, the agent writes the title.
                             * @default null
                             */
                            title?: string | null;
                        };
                        /**
                         * @description The branch, tag or commit of the first repository to start from, unless the triggering
                         *     event names one.
                         * @default null
                         */
                        ref?: string | null;
                        /** @default [] */
                        repositories?: components["schemas"]["Repository"][];
                        /**
                         * @description The IANA time zone of `cron`, such as `Europe/Paris`.
                         * @default UTC
                         */
                        timezone?: string;
                        /**
                         * Format: int64
                         * @description Increases with each change. A write that carries an older version fails with 409.
                         * @default null
                         */
                        version?: number | null;
                    }[];
                };
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Applied"][];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    list_environments: {
        parameters: {
            query?: {
                /** @description Whether to list the archived ones instead. */
                archived?: boolean;
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Environment"][];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    apply_environments: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": {
                    /**
                     * @description The agent for sessions that do not choose one.
                     * @default claude
                     */
                    agent?: components["schemas"]["AgentKind"];
                    /**
                     * @description The allowed hosts. With the network level `trusted`, they are added to the trusted list.
                     * @default []
                     */
                    allow?: components["schemas"]["HostRule"][];
                    /**
                     * @description Whether the agent may ask the model's servers to fetch URLs for it, at network levels below
                     *     `full`.
                     * @default false
                     */
                    allow_model_fetch?: boolean;
                    /**
                     * @description Paths or globs in the repositories. The snapshot is rebuilt when their content changes.
                     * @default []
                     */
                    cache_key_files?: string[];
                    /**
                     * @description The shell command that runs the first repository's tests. The agent is told of it.
                     * @default null
                     */
                    check?: string | null;
                    /**
                     * Format: int32
                     * @description How many commits of each branch to clone. The default is the whole history.
                     * @default null
                     */
                    clone_depth?: number | null;
                    /**
                     * @description Whether commits get a trailer that links to their session.
                     * @default true
                     */
                    commit_trailer?: boolean;
                    /**
                     * @description The connectors that its sessions get, by name. Each user's own are used.
                     * @default []
                     */
                    connectors?: string[];
                    /**
                     * Format: double
                     * @description The sandbox's CPU limit, in cores.
                     * @default 4
                     */
                    cpus?: number;
                    /**
                     * @description Sessions use the first repository's dev container. This is the path of its
                     *     `devcontainer.json`, or of a folder to look for one in. `.` is the repository's root.
                     * @default null
                     */
                    devcontainer?: string | null;
                    /**
                     * Format: int64
                     * @description The sandbox's disk limit. The default is a third of the runner's disk, up to 100 GiB.
                     * @default null
                     */
                    disk_bytes?: number | null;
                    /**
                     * @description Whether sessions can run Docker. In a container, that lets them use more of the host's
                     *     kernel.
                     * @default false
                     */
                    docker?: boolean;
                    /**
                     * Format: int64
                     * @description How long a session may be idle before it is suspended.
                     * @default 1800
                     */
                    idle_timeout_secs?: number;
                    /**
                     * @description The name of the image that sandboxes start from.
                     * @default default
                     */
                    image?: string;
                    /**
                     * @description Whether the network level `custom` also allows the trusted list.
                     * @default false
                     */
                    include_trusted?: boolean;
                    /** @default needed */
                    inspect?: components["schemas"]["Inspect"];
                    /**
                     * Format: int64
                     * @description The sandbox's memory limit.
                     * @default 17179869184
                     */
                    memory_bytes?: number;
                    /** @default  */
                    name?: string;
                    /** @default trusted */
                    network?: components["schemas"]["NetworkLevel"];
                    /**
                     * @description The id or name of the pool that runs its sessions. The default is the built-in pool.
                     * @default null
                     */
                    pool?: string | null;
                    /**
                     * @description Patterns for branches that a session may push besides its own. `*` matches any characters.
                     * @default []
                     */
                    push_branches?: string[];
                    /**
                     * @description Set this if the setup script writes only to `/workspace` and `/root`. A sidecar pod caches
                     *     the script's result only if this is set.
                     * @default false
                     */
                    setup_in_volumes?: boolean;
                    /**
                     * @description A bash script that runs after checkout. Its result is cached as a snapshot.
                     * @default null
                     */
                    setup_script?: string | null;
                    /**
                     * Format: int64
                     * @description The timeout for checkout, for the setup script and for the start script, each counted
                     *     separately.
                     * @default 1800
                     */
                    setup_timeout_secs?: number;
                    /**
                     * @description Whether every user may start sessions in this environment.
                     * @default false
                     */
                    shared?: boolean;
                    /**
                     * @description Set this to install nothing when there is no setup script. Otherwise berth detects each
                     *     repository's toolchains and dependencies, and installs those.
                     * @default false
                     */
                    skip_detection?: boolean;
                    /**
                     * @description A bash script that runs each time a sandbox starts.
                     * @default null
                     */
                    start_script?: string | null;
                    /**
                     * @description Environment variables for the sandbox.
                     * @default {}
                     */
                    variables?: {
                        [key: string]: string;
                    };
                    /**
                     * Format: int64
                     * @description Increases with each change. A write that carries an older version fails with 409.
                     * @default null
                     */
                    version?: number | null;
                }[];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Applied"][];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    create_environment: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": {
                    /**
                     * @description The agent for sessions that do not choose one.
                     * @default claude
                     */
                    agent?: components["schemas"]["AgentKind"];
                    /**
                     * @description The allowed hosts. With the network level `trusted`, they are added to the trusted list.
                     * @default []
                     */
                    allow?: components["schemas"]["HostRule"][];
                    /**
                     * @description Whether the agent may ask the model's servers to fetch URLs for it, at network levels below
                     *     `full`.
                     * @default false
                     */
                    allow_model_fetch?: boolean;
                    /**
                     * @description Paths or globs in the repositories. The snapshot is rebuilt when their content changes.
                     * @default []
                     */
                    cache_key_files?: string[];
                    /**
                     * @description The shell command that runs the first repository's tests. The agent is told of it.
                     * @default null
                     */
                    check?: string | null;
                    /**
                     * Format: int32
                     * @description How many commits of each branch to clone. The default is the whole history.
                     * @default null
                     */
                    clone_depth?: number | null;
                    /**
                     * @description Whether commits get a trailer that links to their session.
                     * @default true
                     */
                    commit_trailer?: boolean;
                    /**
                     * @description The connectors that its sessions get, by name. Each user's own are used.
                     * @default []
                     */
                    connectors?: string[];
                    /**
                     * Format: double
                     * @description The sandbox's CPU limit, in cores.
                     * @default 4
                     */
                    cpus?: number;
                    /**
                     * @description Sessions use the first repository's dev container. This is the path of its
                     *     `devcontainer.json`, or of a folder to look for one in. `.` is the repository's root.
                     * @default null
                     */
                    devcontainer?: string | null;
                    /**
                     * Format: int64
                     * @description The sandbox's disk limit. The default is a third of the runner's disk, up to 100 GiB.
                     * @default null
                     */
                    disk_bytes?: number | null;
                    /**
                     * @description Whether sessions can run Docker. In a container, that lets them use more of the host's
                     *     kernel.
                     * @default false
                     */
                    docker?: boolean;
                    /**
                     * Format: int64
                     * @description How long a session may be idle before it is suspended.
                     * @default 1800
                     */
                    idle_timeout_secs?: number;
                    /**
                     * @description The name of the image that sandboxes start from.
                     * @default default
                     */
                    image?: string;
                    /**
                     * @description Whether the network level `custom` also allows the trusted list.
                     * @default false
                     */
                    include_trusted?: boolean;
                    /** @default needed */
                    inspect?: components["schemas"]["Inspect"];
                    /**
                     * Format: int64
                     * @description The sandbox's memory limit.
                     * @default 17179869184
                     */
                    memory_bytes?: number;
                    /** @default  */
                    name?: string;
                    /** @default trusted */
                    network?: components["schemas"]["NetworkLevel"];
                    /**
                     * @description The id or name of the pool that runs its sessions. The default is the built-in pool.
                     * @default null
                     */
                    pool?: string | null;
                    /**
                     * @description Patterns for branches that a session may push besides its own. `*` matches any characters.
                     * @default []
                     */
                    push_branches?: string[];
                    /**
                     * @description Set this if the setup script writes only to `/workspace` and `/root`. A sidecar pod caches
                     *     the script's result only if this is set.
                     * @default false
                     */
                    setup_in_volumes?: boolean;
                    /**
                     * @description A bash script that runs after checkout. Its result is cached as a snapshot.
                     * @default null
                     */
                    setup_script?: string | null;
                    /**
                     * Format: int64
                     * @description The timeout for checkout, for the setup script and for the start script, each counted
                     *     separately.
                     * @default 1800
                     */
                    setup_timeout_secs?: number;
                    /**
                     * @description Whether every user may start sessions in this environment.
                     * @default false
                     */
                    shared?: boolean;
                    /**
                     * @description Set this to install nothing when there is no setup script. Otherwise berth detects each
                     *     repository's toolchains and dependencies, and installs those.
                     * @default false
                     */
                    skip_detection?: boolean;
                    /**
                     * @description A bash script that runs each time a sandbox starts.
                     * @default null
                     */
                    start_script?: string | null;
                    /**
                     * @description Environment variables for the sandbox.
                     * @default {}
                     */
                    variables?: {
                        [key: string]: string;
                    };
                    /**
                     * Format: int64
                     * @description Increases with each change. A write that carries an older version fails with 409.
                     * @default null
                     */
                    version?: number | null;
                };
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Environment"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    show_environment: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                environment: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["EnvironmentDetail"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    update_environment: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                environment: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": {
                    /**
                     * @description The agent for sessions that do not choose one.
                     * @default claude
                     */
                    agent?: components["schemas"]["AgentKind"];
                    /**
                     * @description The allowed hosts. With the network level `trusted`, they are added to the trusted list.
                     * @default []
                     */
                    allow?: components["schemas"]["HostRule"][];
                    /**
                     * @description Whether the agent may ask the model's servers to fetch URLs for it, at network levels below
                     *     `full`.
                     * @default false
                     */
                    allow_model_fetch?: boolean;
                    /**
                     * @description Paths or globs in the repositories. The snapshot is rebuilt when their content changes.
                     * @default []
                     */
                    cache_key_files?: string[];
                    /**
                     * @description The shell command that runs the first repository's tests. The agent is told of it.
                     * @default null
                     */
                    check?: string | null;
                    /**
                     * Format: int32
                     * @description How many commits of each branch to clone. The default is the whole history.
                     * @default null
                     */
                    clone_depth?: number | null;
                    /**
                     * @description Whether commits get a trailer that links to their session.
                     * @default true
                     */
                    commit_trailer?: boolean;
                    /**
                     * @description The connectors that its sessions get, by name. Each user's own are used.
                     * @default []
                     */
                    connectors?: string[];
                    /**
                     * Format: double
                     * @description The sandbox's CPU limit, in cores.
                     * @default 4
                     */
                    cpus?: number;
                    /**
                     * @description Sessions use the first repository's dev container. This is the path of its
                     *     `devcontainer.json`, or of a folder to look for one in. `.` is the repository's root.
                     * @default null
                     */
                    devcontainer?: string | null;
                    /**
                     * Format: int64
                     * @description The sandbox's disk limit. The default is a third of the runner's disk, up to 100 GiB.
                     * @default null
                     */
                    disk_bytes?: number | null;
                    /**
                     * @description Whether sessions can run Docker. In a container, that lets them use more of the host's
                     *     kernel.
                     * @default false
                     */
                    docker?: boolean;
                    /**
                     * Format: int64
                     * @description How long a session may be idle before it is suspended.
                     * @default 1800
                     */
                    idle_timeout_secs?: number;
                    /**
                     * @description The name of the image that sandboxes start from.
                     * @default default
                     */
                    image?: string;
                    /**
                     * @description Whether the network level `custom` also allows the trusted list.
                     * @default false
                     */
                    include_trusted?: boolean;
                    /** @default needed */
                    inspect?: components["schemas"]["Inspect"];
                    /**
                     * Format: int64
                     * @description The sandbox's memory limit.
                     * @default 17179869184
                     */
                    memory_bytes?: number;
                    /** @default  */
                    name?: string;
                    /** @default trusted */
                    network?: components["schemas"]["NetworkLevel"];
                    /**
                     * @description The id or name of the pool that runs its sessions. The default is the built-in pool.
                     * @default null
                     */
                    pool?: string | null;
                    /**
                     * @description Patterns for branches that a session may push besides its own. `*` matches any characters.
                     * @default []
                     */
                    push_branches?: string[];
                    /**
                     * @description Set this if the setup script writes only to `/workspace` and `/root`. A sidecar pod caches
                     *     the script's result only if this is set.
                     * @default false
                     */
                    setup_in_volumes?: boolean;
                    /**
                     * @description A bash script that runs after checkout. Its result is cached as a snapshot.
                     * @default null
                     */
                    setup_script?: string | null;
                    /**
                     * Format: int64
                     * @description The timeout for checkout, for the setup script and for the start script, each counted
                     *     separately.
                     * @default 1800
                     */
                    setup_timeout_secs?: number;
                    /**
                     * @description Whether every user may start sessions in this environment.
                     * @default false
                     */
                    shared?: boolean;
                    /**
                     * @description Set this to install nothing when there is no setup script. Otherwise berth detects each
                     *     repository's toolchains and dependencies, and installs those.
                     * @default false
                     */
                    skip_detection?: boolean;
                    /**
                     * @description A bash script that runs each time a sandbox starts.
                     * @default null
                     */
                    start_script?: string | null;
                    /**
                     * @description Environment variables for the sandbox.
                     * @default {}
                     */
                    variables?: {
                        [key: string]: string;
                    };
                    /**
                     * Format: int64
                     * @description Increases with each change. A write that carries an older version fails with 409.
                     * @default null
                     */
                    version?: number | null;
                };
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Environment"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    delete_environment: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                environment: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    patch_environment: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                environment: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["Patch"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Environment"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    archive_environment: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                environment: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Environment"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    list_credentials: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                environment: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Credential"][];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    put_credential: {
        parameters: {
            query?: {
                /** @description Whether to replace one that has this name. Otherwise that is refused with 409. */
                replace?: boolean;
            };
            header?: never;
            path: {
                environment: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["CredentialWithSecret"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Credential"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    remove_credential: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                environment: string;
                name: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    rebuild_environment: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                environment: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Environment"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    list_refused_hosts: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                environment: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["RefusedHost"][];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    unarchive_environment: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                environment: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Environment"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    use_environment: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                environment: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Environment"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    take_git_delivery: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                host: string;
                holder: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": Record<string, unknown>;
            };
        };
        responses: {
            202: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    list_apps: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["App"][];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    register_app: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                host: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["ManifestCode"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["App"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    forget_app: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                host: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    show_manifest: {
        parameters: {
            query?: {
                /** @description The organisation that will own the App. The default is the user's own account. */
                org?: string;
                /** @description The name to suggest for the App. */
                name?: string;
                /** @description Whether only the App's owner, or the members of `org`, may authorise it. */
                private?: boolean;
                /** @description A URL of this server that GitHub can reach. The App then sends its events there. */
                webhook?: string;
                /** @description Whether GitHub sends the browser back to the console, and not to `berth github`. */
                console?: boolean;
            };
            header?: never;
            path: {
                host: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ManifestForm"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    take_delivery: {
        parameters: {
            query?: never;
            header: {
                "X-Hub-Signature-256": string;
                /** @description Unknown events are ignored. */
                "X-GitHub-Event": string;
                /** @description A repeat within a week is ignored. */
                "X-GitHub-Delivery": string;
            };
            path: {
                host: string;
                holder: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": Record<string, unknown>;
            };
        };
        responses: {
            202: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    list_images: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Image"][];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    put_image: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                name: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["ImageContent"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Image"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    build_image: {
        parameters: {
            query?: {
                /** @description The name or id of the pool that builds the image. The default is the built-in pool. */
                pool?: string | null;
            };
            header?: never;
            path: {
                name: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["ImageBuild"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Session"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    me: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["User"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    set_git_identity: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["GitIdentity"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["User"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    patch_git_identity: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["Patch"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["User"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    list_prices: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ListedPrice"][];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    set_price: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["Price"];
            };
        };
        responses: {
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    remove_price: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                model: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    report_census: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["Census"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Orphans"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    take_orders: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["OrderQuery"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Orders"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    report_failure: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                order: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["SpawnFailure"];
            };
        };
        responses: {
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    show_overview: {
        parameters: {
            query?: {
                /** @description How many sessions of each group to list. The default is 50, and at most 1,000 are listed. */
                limit?: number | null;
                /**
                 * @description The `version` that the caller has. While that is current, the answer waits for a change, for
                 *     up to a sixth of the lease period.
                 */
                version?: string | null;
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Overview"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    mark_seen: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["Seen"];
            };
        };
        responses: {
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    show_profile: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                whose: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Profile"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    put_profile: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                whose: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["ProfileContent"];
            };
        };
        responses: {
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    clear_profile: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                whose: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    list_repositories: {
        parameters: {
            query?: {
                /** @description A part of the repository's path, in any case. */
                search?: string | null;
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["RemoteRepository"][];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    list_branches: {
        parameters: {
            query: {
                repository: components["schemas"]["Repository"];
                /** @description A part of the branch's name. */
                search?: string | null;
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["RemoteBranch"][];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    list_routines: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Routine"][];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    create_routine: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": {
                    /** @default null */
                    agent?: components["schemas"]["AgentKind"] | null;
                    /**
                     * @description Whether a scheduled run starts while another run is still going.
                     * @default false
                     */
                    allow_overlap?: boolean;
                    /**
                     * @description Claude Code permission rules to approve, in addition to its shell, file and search tools.
                     * @default []
                     */
                    allowed_tools?: string[];
                    /**
                     * @description Times at which to run once.
                     * @default []
                     */
                    at?: string[];
                    /** @default null */
                    auto_fix?: {
                        /**
                         * @description The bots whose comments and reviews also start a turn.
                         * @default []
                         */
                        bots?: components["schemas"]["Bots"];
                        /**
                         * Format: int32
                         * @description The maximum number of turns that auto-fix starts.
                         * @default 5
                         */
                        max_attempts?: number;
                        /**
                         * Format: double
                         * @description The limit on the model's cost in those turns together, in US dollars. `null` removes the
                         *     limit.
                         * @default 25
                         */
                        max_cost_usd?: number | null;
                        /**
                         * @description The message for each of those turns, instead of berth's default. The shell agent requires
                         *     one.
                         * @default null
                         */
                        prompt?: string | null;
                    } | null;
                    /** @description The limits of one session, over all its turns. */
                    budget?: {
                        /**
                         * Format: double
                         * @description The limit on the model's cost, in US dollars.
                         * @default null
                         */
                        max_cost_usd?: number | null;
                        /**
                         * Format: int64
                         * @description The limit on the time spent in the state `running`.
                         * @default null
                         */
                        max_time_secs?: number | null;
                    };
                    /**
                     * @description The owner's connectors that each run gets, besides the environment's.
                     * @default []
                     */
                    connectors?: string[];
                    /**
                     * @description Schedules. Each is a cron expression with five fields, or a preset such as `@daily`.
                     * @default []
                     */
                    cron?: string[];
                    /**
                     * @description An environment's name or id. If omitted, an existing routine keeps its environment, and a
                     *     new one gets the caller's default.
                     * @default null
                     */
                    environment?: string | null;
                    /**
                     * @description The events in its repositories that start a run, on any kind of git host.
                     * @default []
                     */
                    github?: components["schemas"]["GitHubTrigger"][];
                    /** @description The limits on all sessions of a user or a routine together. */
                    limits?: {
                        /**
                         * Format: double
                         * @description The limit on the model's cost per day, in US dollars. A day starts at midnight UTC.
                         * @default null
                         */
                        max_daily_cost_usd?: number | null;
                        /**
                         * Format: int32
                         * @description The limit on sessions that are queued, starting, running or waiting for input.
                         * @default null
                         */
                        max_sessions?: number | null;
                    };
                    /**
                     * Format: int32
                     * @description The limit on runs started by the fire route and by events, counted together.
                     * @default 60
                     */
                    max_runs_per_hour?: number;
                    /** @default null */
                    model?: string | null;
                    /** @default  */
                    name?: string;
                    /**
                     * Format: int32
                     * @description The routine is paused after this many failed runs in a row. 0 means never.
                     * @default 5
                     */
                    pause_after_failures?: number;
                    /**
                     * @description The permission mode, such as `plan`. Only Claude Code has `auto`.
                     * @default null
                     */
                    permission_mode?: string | null;
                    /**
                     * @description Whether a run pushes its work and opens a pull request. While that pull request is open,
                     *     later runs add to it.
                     * @default false
                     */
                    pr?: boolean;
                    /**
                     * @description The message that each run starts with.
                     * @default
                     */
                    prompt?: string;
                    /** @default null */
                    provider?: components["schemas"]["Provider"] | null;
                    /** @description The user's options for a session's pull requests. */
                    pull_request?: {
                        /**
                         * @description The branch of the first repository to merge into. The default is the branch that the
                         *     session started from.
                         * @default null
                         */
                        base?: string | null;
                        /** @default false */
                        draft?: boolean;
                        /**
                         * @description If omitted, the agent writes the title.
                         * @default null
                         */
                        title?: string | null;
                    };
                    /**
                     * @description The branch, tag or commit of the first repository to start from, unless the triggering
                     *     event names one.
                     * @default null
                     */
                    ref?: string | null;
                    /** @default [] */
                    repositories?: components["schemas"]["Repository"][];
                    /**
                     * @description The IANA time zone of `cron`, such as `Europe/Paris`.
                     * @default UTC
                     */
                    timezone?: string;
                    /**
                     * Format: int64
                     * @description Increases with each change. A write that carries an older version fails with 409.
                     * @default null
                     */
                    version?: number | null;
                };
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Routine"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    show_routine: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                routine: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Routine"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    update_routine: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                routine: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": {
                    /** @default null */
                    agent?: components["schemas"]["AgentKind"] | null;
                    /**
                     * @description Whether a scheduled run starts while another run is still going.
                     * @default false
                     */
                    allow_overlap?: boolean;
                    /**
                     * @description Claude Code permission rules to approve, in addition to its shell, file and search tools.
                     * @default []
                     */
                    allowed_tools?: string[];
                    /**
                     * @description Times at which to run once.
                     * @default []
                     */
                    at?: string[];
                    /** @default null */
                    auto_fix?: {
                        /**
                         * @description The bots whose comments and reviews also start a turn.
                         * @default []
                         */
                        bots?: components["schemas"]["Bots"];
                        /**
                         * Format: int32
                         * @description The maximum number of turns that auto-fix starts.
                         * @default 5
                         */
                        max_attempts?: number;
                        /**
                         * Format: double
                         * @description The limit on the model's cost in those turns together, in US dollars. `null` removes the
                         *     limit.
                         * @default 25
                         */
                        max_cost_usd?: number | null;
                        /**
                         * @description The message for each of those turns, instead of berth's default. The shell agent requires
                         *     one.
                         * @default null
                         */
                        prompt?: string | null;
                    } | null;
                    /** @description The limits of one session, over all its turns. */
                    budget?: {
                        /**
                         * Format: double
                         * @description The limit on the model's cost, in US dollars.
                         * @default null
                         */
                        max_cost_usd?: number | null;
                        /**
                         * Format: int64
                         * @description The limit on the time spent in the state `running`.
                         * @default null
                         */
                        max_time_secs?: number | null;
                    };
                    /**
                     * @description The owner's connectors that each run gets, besides the environment's.
                     * @default []
                     */
                    connectors?: string[];
                    /**
                     * @description Schedules. Each is a cron expression with five fields, or a preset such as `@daily`.
                     * @default []
                     */
                    cron?: string[];
                    /**
                     * @description An environment's name or id. If omitted, an existing routine keeps its environment, and a
                     *     new one gets the caller's default.
                     * @default null
                     */
                    environment?: string | null;
                    /**
                     * @description The events in its repositories that start a run, on any kind of git host.
                     * @default []
                     */
                    github?: components["schemas"]["GitHubTrigger"][];
                    /** @description The limits on all sessions of a user or a routine together. */
                    limits?: {
                        /**
                         * Format: double
                         * @description The limit on the model's cost per day, in US dollars. A day starts at midnight UTC.
                         * @default null
                         */
                        max_daily_cost_usd?: number | null;
                        /**
                         * Format: int32
                         * @description The limit on sessions that are queued, starting, running or waiting for input.
                         * @default null
                         */
                        max_sessions?: number | null;
                    };
                    /**
                     * Format: int32
                     * @description The limit on runs started by the fire route and by events, counted together.
                     * @default 60
                     */
                    max_runs_per_hour?: number;
                    /** @default null */
                    model?: string | null;
                    /** @default  */
                    name?: string;
                    /**
                     * Format: int32
                     * @description The routine is paused after this many failed runs in a row. 0 means never.
                     * @default 5
                     */
                    pause_after_failures?: number;
                    /**
                     * @description The permission mode, such as `plan`. Only Claude Code has `auto`.
                     * @default null
                     */
                    permission_mode?: string | null;
                    /**
                     * @description Whether a run pushes its work and opens a pull request. While that pull request is open,
                     *     later runs add to it.
                     * @default false
                     */
                    pr?: boolean;
                    /**
                     * @description The message that each run starts with.
                     * @default
                     */
                    prompt?: string;
                    /** @default null */
                    provider?: components["schemas"]["Provider"] | null;
                    /** @description The user's options for a session's pull requests. */
                    pull_request?: {
                        /**
                         * @description The branch of the first repository to merge into. The default is the branch that the
                         *     session started from.
                         * @default null
                         */
                        base?: string | null;
                        /** @default false */
                        draft?: boolean;
                        /**
                         * @description If omitted, the agent writes the title.
                         * @default null
                         */
                        title?: string | null;
                    };
                    /**
                     * @description The branch, tag or commit of the first repository to start from, unless the triggering
                     *     event names one.
                     * @default null
                     */
                    ref?: string | null;
                    /** @default [] */
                    repositories?: components["schemas"]["Repository"][];
                    /**
                     * @description The IANA time zone of `cron`, such as `Europe/Paris`.
                     * @default UTC
                     */
                    timezone?: string;
                    /**
                     * Format: int64
                     * @description Increases with each change. A write that carries an older version fails with 409.
                     * @default null
                     */
                    version?: number | null;
                };
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Routine"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    delete_routine: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                routine: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    patch_routine: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                routine: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["Patch"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Routine"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    list_times: {
        parameters: {
            query?: {
                /** @description Now by default. */
                after?: string | null;
                /** @description 5 by default, and at most 1,000. */
                count?: number | null;
            };
            header?: never;
            path: {
                routine: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": string[];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    pause_routine: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                routine: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Routine"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    resume_routine: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                routine: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Routine"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    list_runs: {
        parameters: {
            query?: {
                /** @description How many runs to list. The default is 20. */
                limit?: number | null;
                /**
                 * @description Lists the runs that are older than this one. Give the last `run_id` of a page to get the
                 *     next page.
                 */
                before?: components["schemas"]["RunId"] | null;
            };
            header?: never;
            path: {
                routine: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Run"][];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    run_routine: {
        parameters: {
            query?: never;
            header?: {
                /** @description A repeated request returns the first run. */
                "Idempotency-Key"?: string | null;
            };
            path: {
                routine: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["Fire"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Run"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    rotate_routine_token: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                routine: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["RoutineToken"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    revoke_routine_token: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                routine: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    claim: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Assignment"] | null;
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    collected: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["Digest"][];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Digest"][];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    demand: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": boolean;
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    drain: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    store_agent: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                session: string;
                epoch: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["AgentOutcome"];
            };
        };
        responses: {
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    request_agent: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                session: string;
                epoch: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["AgentQuery"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["AgentGrant"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    download_layer: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                session: string;
                epoch: string;
                digest: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/octet-stream": unknown;
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    upload_layer: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                session: string;
                epoch: string;
                digest: string;
            };
            cookie?: never;
        };
        requestBody?: {
            content: {
                "application/octet-stream": unknown;
            };
        };
        responses: {
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    read_connector_access: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                session: string;
                epoch: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["ConnectorAccessRequest"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ConnectorAccess"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    read_end: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                session: string;
                epoch: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["LeaseEnd"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    store_image: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                session: string;
                epoch: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["ImageContent"];
            };
        };
        responses: {
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    request_image: {
        parameters: {
            query?: {
                /** @description Whether to hold the request while another session builds. */
                wait?: boolean;
            };
            header?: never;
            path: {
                session: string;
                epoch: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ImageGrant"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    read_inbox: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                session: string;
                epoch: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["InboxCursor"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Inbox"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    accept_link: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                session: string;
                epoch: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description The WebSocket is open. */
            101: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    read_policy: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                session: string;
                epoch: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Policy"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    download_profile: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                session: string;
                epoch: string;
                whose: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ProfileContent"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    open_pull_request: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                session: string;
                epoch: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["Proposal"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": string;
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    report: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                session: string;
                epoch: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": {
                    /**
                     * Format: int64
                     * @description How many reports were sent under this lease before these. The server uses it to ignore a
                     *     batch that is sent twice.
                     */
                    offset: number;
                    reports: ({
                        /**
                         * @description Something that happened in a session. New types may be added, so ignore those that you do not
                         *     know.
                         */
                        event: {
                            /** @description The files that came with the text. */
                            attachments?: components["schemas"]["Attachment"][];
                            origin?: {
                                pull_request?: {
                                    /**
                                     * @description The branch of the first repository to merge into. The default is the branch that the
                                     *     session started from.
                                     * @default null
                                     */
                                    base?: string | null;
                                    /** @default false */
                                    draft?: boolean;
                                    /**
                                     * @description If omitted, the agent writes the title.
                                     * @default null
                                     */
                                    title?: string | null;
                                } | null;
                                repository?: components["schemas"]["NewRepository"] | null;
                                source: components["schemas"]["Source"];
                                /**
                                 * @description The text that came with the trigger. Anyone may have written it, so treat it as untrusted
                                 *     data.
                                 */
                                text?: string | null;
                            } | null;
                            settings?: components["schemas"]["AgentSettings"] | null;
                            stdin?: components["schemas"]["Binary"] | null;
                            text: string;
                            /** Format: int32 */
                            turn: number;
                            /** @enum {string} */
                            type: "message";
                        } | {
                            text: string;
                            /** Format: int32 */
                            turn: number;
                            /** @enum {string} */
                            type: "message_edited";
                        } | {
                            /** Format: int32 */
                            turn: number;
                            /** @enum {string} */
                            type: "message_withdrawn";
                        } | {
                            settings: components["schemas"]["AgentSettings"];
                            /** @enum {string} */
                            type: "settings_changed";
                        } | {
                            /**
                             * Format: int32
                             * @description The turn to end. If absent, whatever the agent or berth is doing between turns is
                             *     ended.
                             */
                            turn?: number | null;
                            /** @enum {string} */
                            type: "interrupt";
                        } | (components["schemas"]["Answer"] & {
                            /** @enum {string} */
                            type: "answer";
                        }) | {
                            /** @enum {string} */
                            type: "suspend";
                        } | {
                            reason: string;
                            /** @enum {string} */
                            type: "yield";
                        } | {
                            /** @description The state that follows: `suspended`, `failed` or `archived`. */
                            becomes: components["schemas"]["State"];
                            code?: components["schemas"]["ErrorCode"] | null;
                            reason: string;
                            /** @enum {string} */
                            type: "stopping";
                        } | {
                            export: components["schemas"]["Export"];
                            /** Format: int64 */
                            id: number;
                            /** @enum {string} */
                            type: "export";
                        } | {
                            /**
                             * @description Whether the sandbox is the one that a failed setup script left. Nothing done there is
                             *     stored, and the session stays `failed`.
                             */
                            failed_setup?: boolean;
                            /** @enum {string} */
                            type: "woken";
                        } | {
                            reason: string;
                            /** @enum {string} */
                            type: "waiting";
                        } | {
                            /**
                             * Format: int64
                             * @description The lease's number. It increases with each claim.
                             */
                            epoch: number;
                            runner: string;
                            /** @enum {string} */
                            type: "claimed";
                        } | {
                            reason: string;
                            /** @enum {string} */
                            type: "requeued";
                        } | {
                            code: components["schemas"]["ErrorCode"];
                            reason: string;
                            /** Format: int32 */
                            turn: number;
                            /** @enum {string} */
                            type: "turn_lost";
                        } | {
                            reason: string;
                            /** @enum {string} */
                            type: "suspended";
                        } | {
                            from: components["schemas"]["SessionId"];
                            /**
                             * Format: int64
                             * @description The number of the last event of `from` that is part of this session's history.
                             */
                            last_event?: number | null;
                            /** Format: int32 */
                            turn?: number | null;
                            /** @enum {string} */
                            type: "forked";
                        } | {
                            code: components["schemas"]["ErrorCode"];
                            /** @description What failed, why, and what to do next. */
                            message: string;
                            /** @enum {string} */
                            type: "failed";
                        } | {
                            /** @enum {string} */
                            type: "retried";
                        } | {
                            /** @enum {string} */
                            type: "archived";
                        } | {
                            /** @enum {string} */
                            type: "unarchived";
                        } | {
                            code: components["schemas"]["ErrorCode"];
                            /** @description What failed, why, and what to do next. */
                            message: string;
                            /** @enum {string} */
                            type: "limit_reached";
                        } | {
                            code?: components["schemas"]["ErrorCode"] | null;
                            message: string;
                            on: boolean;
                            /** @enum {string} */
                            type: "auto_fix";
                        } | {
                            name: components["schemas"]["StepName"];
                            /** @enum {string} */
                            type: "step_started";
                        } | {
                            label: string;
                            name: components["schemas"]["StepName"];
                            /** Format: int32 */
                            percent?: number | null;
                            /** @enum {string} */
                            type: "step_progress";
                        } | {
                            name: components["schemas"]["StepName"];
                            text: string;
                            /** @enum {string} */
                            type: "step_output";
                        } | (components["schemas"]["Step"] & {
                            /** @enum {string} */
                            type: "step_finished";
                        }) | {
                            /** @enum {string} */
                            type: "failed_setup_kept";
                        } | {
                            /** @enum {string} */
                            type: "ready";
                        } | {
                            /** @description Up to 20 of them. A folder stands for files that were removed from it. */
                            paths: string[];
                            /** @enum {string} */
                            type: "files_changed";
                        } | {
                            /** Format: int32 */
                            turn: number;
                            /** @enum {string} */
                            type: "turn_started";
                        } | {
                            bytes?: components["schemas"]["Binary"] | null;
                            text: string;
                            /** @enum {string} */
                            type: "output";
                        } | {
                            text: string;
                            /** @enum {string} */
                            type: "thinking";
                        } | {
                            permission_mode: string;
                            /** @enum {string} */
                            type: "mode_changed";
                        } | {
                            id: string;
                            input: unknown;
                            /** @description For a subagent's call, the `id` of the call that started the subagent. */
                            parent?: string | null;
                            tool: string;
                            /** @enum {string} */
                            type: "tool_use";
                        } | {
                            id: string;
                            /** @description The images that the tool returned, such as a screenshot. */
                            images?: components["schemas"]["Attachment"][];
                            is_error: boolean;
                            text: string;
                            /** @enum {string} */
                            type: "tool_result";
                        } | (components["schemas"]["Prompt"] & {
                            /** @enum {string} */
                            type: "prompt";
                        }) | {
                            request_id: string;
                            /** @enum {string} */
                            type: "prompt_withdrawn";
                        } | {
                            /** @enum {string} */
                            type: "checkpointing";
                        } | {
                            /** Format: int64 */
                            bytes: number;
                            /** Format: int64 */
                            ms: number;
                            /** @enum {string} */
                            type: "checkpointed";
                        } | {
                            code: components["schemas"]["ErrorCode"];
                            /** @description What failed, why, and what to do next. */
                            message: string;
                            /** @enum {string} */
                            type: "checkpoint_failed";
                        } | (components["schemas"]["TurnOutcome"] & {
                            /** @enum {string} */
                            type: "turn_finished";
                        }) | {
                            text: string;
                            /** @enum {string} */
                            type: "git_output";
                        } | {
                            directory: string;
                            repository: components["schemas"]["Repository"];
                            /** @enum {string} */
                            type: "repository_added";
                        } | {
                            /** @description The index of the pull request's repository in the session's `repositories`. */
                            repository?: number;
                            /** @enum {string} */
                            type: "pull_request";
                            url: string;
                        } | {
                            code?: components["schemas"]["ErrorCode"] | null;
                            digest?: components["schemas"]["Digest"] | null;
                            error?: string | null;
                            /** Format: int64 */
                            id: number;
                            /** @description One notice for each group of changes that the export omits, with the reason. */
                            left_out?: string[];
                            /** @enum {string} */
                            type: "exported";
                        } | {
                            /** @enum {string} */
                            type: "background_started";
                        } | {
                            /** @enum {string} */
                            type: "background_finished";
                        } | {
                            running: boolean;
                            /** @enum {string} */
                            type: "background_jobs";
                        } | {
                            code: components["schemas"]["ErrorCode"];
                            host: components["schemas"]["Host"];
                            message: string;
                            /** Format: int32 */
                            port: number;
                            /** @enum {string} */
                            type: "egress_denied";
                        } | (components["schemas"]["ConnectorCall"] & {
                            /** @enum {string} */
                            type: "connector_call";
                        }) | {
                            message: string;
                            /** @enum {string} */
                            type: "notice";
                        } | {
                            data: unknown;
                            /** @enum {string} */
                            type: "agent";
                        } | {
                            /** @enum {string} */
                            type: "unknown";
                        };
                    } | {
                        egress: components["schemas"]["EgressRecord"];
                    } | {
                        usage: components["schemas"]["ModelUsage"];
                    } | {
                        /**
                         * @description A request to start this turn. The server stores `turn_started` and answers with a
                         *     `TurnStart`, unless the message was withdrawn.
                         */
                        start: {
                            /** Format: int32 */
                            turn: number;
                        };
                    } | {
                        /**
                         * @description A checkpoint whose layers are uploaded. With `turn`, it has the files at the end of that
                         *     turn.
                         */
                        checkpoint: {
                            checkpoint: components["schemas"]["Checkpoint"];
                            /** Format: int32 */
                            turn?: number | null;
                        };
                    } | {
                        /** @description An uploaded export of the changes, made after the session's last checkpoint. */
                        changes: components["schemas"]["Digest"];
                    })[];
                };
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["TurnStart"];
                };
            };
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    store_snapshot: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                session: string;
                epoch: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["Snapshot"];
            };
        };
        responses: {
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    request_snapshot: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                session: string;
                epoch: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["SnapshotQuery"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["SnapshotGrant"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    issue_token: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                session: string;
                epoch: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["SessionToken"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    admission: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Admission"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    register: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["Registration"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Registered"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    leave: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    preview_schedule: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["ScheduleSpec"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": string[];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    sign: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["Signable"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Signature"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    refresh: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["SessionToken"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    list_sessions: {
        parameters: {
            query?: {
                /** @description Whether to include archived sessions. */
                archived?: boolean;
                /** @description Whether to include the sessions that others have shared. */
                shared?: boolean;
                /** @description Whether to list the sessions that need input first. */
                needs_input_first?: boolean;
                /** @description Whether to omit routine runs, prebuilds and image builds. */
                manual?: boolean;
                /** @description Whether to list only routine runs. */
                routine_runs?: boolean;
                /** @description States, separated by commas. */
                state?: string | null;
                /** @description An environment's name or id. */
                environment?: string | null;
                /** @description A repository's URL, `owner/name` or `name`. */
                repository?: string | null;
                /** @description The start of the id, such as `session_019b`. */
                id_prefix?: string | null;
                /**
                 * @description Words or parts of words, ignoring case and accents. Each must be in the title, a prompt, a
                 *     repository, the branch or a pull request, or be 8 or more characters of the id.
                 */
                search?: string | null;
                /**
                 * @description Lists only sessions that are older than this one. For the next page, give the last session
                 *     of this page.
                 */
                before?: components["schemas"]["SessionId"] | null;
                /** @description The maximum number of sessions to return. The default is 100. */
                limit?: number | null;
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Session"][];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    create_session: {
        parameters: {
            query?: never;
            header?: {
                /** @description A repeat within a day returns the first session. */
                "Idempotency-Key"?: string | null;
            };
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": {
                    agent?: components["schemas"]["AgentKind"] | null;
                    /** @description Claude Code permission rules to approve, in addition to its shell, file and search tools. */
                    allowed_tools?: string[];
                    /** @description Up to 20 files for the agent, each uploaded with `PUT /v1/attachments/{digest}`. */
                    attachments?: components["schemas"]["Attachment"][];
                    auto_fix?: {
                        /**
                         * @description The bots whose comments and reviews also start a turn.
                         * @default []
                         */
                        bots?: components["schemas"]["Bots"];
                        /**
                         * Format: int32
                         * @description The maximum number of turns that auto-fix starts.
                         * @default 5
                         */
                        max_attempts?: number;
                        /**
                         * Format: double
                         * @description The limit on the model's cost in those turns together, in US dollars. `null` removes the
                         *     limit.
                         * @default 25
                         */
                        max_cost_usd?: number | null;
                        /**
                         * @description The message for each of those turns, instead of berth's default. The shell agent requires
                         *     one.
                         * @default null
                         */
                        prompt?: string | null;
                    } | null;
                    /**
                     * @description An existing branch of the first repository to continue, instead of creating one. It cannot
                     *     be the default branch.
                     */
                    branch?: string | null;
                    /** @description The limits of one session, over all its turns. */
                    budget?: {
                        /**
                         * Format: double
                         * @description The limit on the model's cost, in US dollars.
                         * @default null
                         */
                        max_cost_usd?: number | null;
                        /**
                         * Format: int64
                         * @description The limit on the time spent in the state `running`.
                         * @default null
                         */
                        max_time_secs?: number | null;
                    };
                    /**
                     * @description Where the request comes from, such as `claude_code_cli`, for hooks and metrics. An unknown
                     *     value is ignored.
                     */
                    client_platform?: string | null;
                    /** @description The caller's connectors that the session gets, besides the environment's. */
                    connectors?: string[];
                    /** @description Any text of up to 256 characters. It is passed to the `spawn-runner` hook. */
                    correlation_id?: string | null;
                    /** @description An environment's name or id. If omitted, the caller's default is used. */
                    environment?: string | null;
                    /**
                     * Format: int64
                     * @description The number of a pull request in the first repository. The session continues its branch.
                     */
                    from_pr?: number | null;
                    git_identity?: components["schemas"]["GitIdentity"] | null;
                    model?: string | null;
                    /** @description The permission mode, such as `plan`. Only Claude Code has `auto`. */
                    permission_mode?: string | null;
                    /** @description Whether to push the branch after each turn, and open a pull request. */
                    pr?: boolean;
                    /** @description The first message. */
                    prompt: string;
                    provider?: components["schemas"]["Provider"] | null;
                    /** @description The user's options for a session's pull requests. */
                    pull_request?: {
                        /**
                         * @description The branch of the first repository to merge into. The default is the branch that the
                         *     session started from.
                         * @default null
                         */
                        base?: string | null;
                        /** @default false */
                        draft?: boolean;
                        /**
                         * @description If omitted, the agent writes the title.
                         * @default null
                         */
                        title?: string | null;
                    };
                    /** @description The branch, tag or commit of the first repository to start from. */
                    ref?: string | null;
                    /** @description The repositories to check out. The agent starts in the first. */
                    repositories?: components["schemas"]["Repository"][];
                    stdin?: components["schemas"]["Binary"] | null;
                    upload?: components["schemas"]["Upload"] | null;
                    /** @description Variables for this session only. They override those of the environment. */
                    variables?: {
                        [key: string]: string;
                    };
                };
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Session"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    show_session: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Session"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    delete_session: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    update_session: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["SessionUpdate"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Session"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    answer: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["Answer"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Session"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    archive_session: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Session"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    download_attachment: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                id: string;
                digest: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/octet-stream": unknown;
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    show_auto_fix: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["AutoFixStatus"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    start_auto_fix: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": {
                    /**
                     * @description The bots whose comments and reviews also start a turn.
                     * @default []
                     */
                    bots?: components["schemas"]["Bots"];
                    /**
                     * Format: int32
                     * @description The maximum number of turns that auto-fix starts.
                     * @default 5
                     */
                    max_attempts?: number;
                    /**
                     * Format: double
                     * @description The limit on the model's cost in those turns together, in US dollars. `null` removes the
                     *     limit.
                     * @default 25
                     */
                    max_cost_usd?: number | null;
                    /**
                     * @description The message for each of those turns, instead of berth's default. The shell agent requires
                     *     one.
                     * @default null
                     */
                    prompt?: string | null;
                };
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Session"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    end_auto_fix: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Session"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    patch_auto_fix: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["Patch"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Session"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    set_budget: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": {
                    /**
                     * Format: double
                     * @description The limit on the model's cost, in US dollars.
                     * @default null
                     */
                    max_cost_usd?: number | null;
                    /**
                     * Format: int64
                     * @description The limit on the time spent in the state `running`.
                     * @default null
                     */
                    max_time_secs?: number | null;
                };
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Session"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    patch_budget: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["Patch"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Session"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    bundle: {
        parameters: {
            query?: {
                /** @description An upload is number 0, and the repositories follow. */
                checkout?: number;
            };
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/octet-stream": unknown;
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    changes: {
        parameters: {
            query?: {
                /**
                 * @description Whether a session with no sandbox may get one, if its files have changed since they were
                 *     last read. Otherwise the answer is what was read before, and `is_current` is false.
                 */
                wake?: boolean;
                /**
                 * @description Reads a running sandbox again, even if no event says that its files have changed. It also
                 *     repeats an attempt that failed.
                 */
                refresh?: boolean;
            };
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Changes"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    changed_content: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                id: string;
                object: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/octet-stream": unknown;
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    conversation: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/x-tar": unknown;
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    diff: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    /** @description Present if changes are omitted. */
                    "Berth-Left-Out-Event"?: number;
                    [name: string]: unknown;
                };
                content: {
                    "text/x-diff": unknown;
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    list_egress: {
        parameters: {
            query?: {
                /** @description How many decisions to skip. */
                offset?: number;
            };
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["EgressRecord"][];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    stream_events: {
        parameters: {
            query?: {
                /**
                 * @description With `false`, the stream ends after the stored events. Otherwise it ends with the session,
                 *     or with the right to read that.
                 */
                follow?: boolean | null;
            };
            header?: {
                /** @description The stream starts after this event. */
                "Last-Event-ID"?: number | null;
            };
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "text/event-stream": components["schemas"]["StoredEvent"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    fork_session: {
        parameters: {
            query?: never;
            header?: {
                /** @description A repeat within a day returns the first fork. */
                "Idempotency-Key"?: string | null;
            };
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["Fork"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Session"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    archive_folder: {
        parameters: {
            query?: {
                /**
                 * @description A relative path starts in the agent's folder, which is also the default. A byte that is not
                 *     UTF-8 is U+0000 and two hexadecimal digits.
                 */
                path?: string | null;
                /** @description With `false`, a session that has no sandbox is not woken or waited for. */
                wake?: boolean | null;
            };
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/x-tar": unknown;
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    read_file: {
        parameters: {
            query?: {
                /**
                 * @description A relative path starts in the agent's folder, which is also the default. A byte that is not
                 *     UTF-8 is U+0000 and two hexadecimal digits.
                 */
                path?: string | null;
                /** @description With `false`, a session that has no sandbox is not woken or waited for. */
                wake?: boolean | null;
                /** @description The most bytes to send, from the start of the file. */
                limit?: number | null;
            };
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    /** @description The size of the whole file. */
                    "X-Berth-File-Size"?: number;
                    [name: string]: unknown;
                };
                content: {
                    "application/octet-stream": unknown;
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    list_folder: {
        parameters: {
            query?: {
                /**
                 * @description A relative path starts in the agent's folder, which is also the default. A byte that is not
                 *     UTF-8 is U+0000 and two hexadecimal digits.
                 */
                path?: string | null;
                /** @description With `false`, a session that has no sandbox is not woken or waited for. */
                wake?: boolean | null;
            };
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Listing"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    list_history: {
        parameters: {
            query?: {
                /** @description The number of the event to stop short of. Without it, the list ends with the newest. */
                before?: number | null;
                /** @description Whether to list only the output of start-up steps. */
                steps?: boolean;
            };
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["StoredEvent"][];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    interrupt: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody?: {
            content: {
                "application/json": components["schemas"]["Interrupt"] | null;
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Session"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    list_messages: {
        parameters: {
            query?: {
                /** @description The first turn. The default is the session's `current_turn`, or else its last turn. */
                from?: number | null;
                /** @description The last turn. */
                to?: number | null;
            };
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["StoredEvent"][];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    send_message: {
        parameters: {
            query?: never;
            header?: {
                /** @description A repeat within a day returns the first turn. */
                "Idempotency-Key"?: string | null;
            };
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["NewMessage"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Sent"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    withdraw_message: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                id: string;
                turn: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Session"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    edit_message: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                id: string;
                turn: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["MessageEdit"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Session"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    list_ports: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Port"][];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    share_preview: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                id: string;
                port: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Port"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    unshare_preview: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                id: string;
                port: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Port"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    create_preview_ticket: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                id: string;
                port: string;
            };
            cookie?: never;
        };
        requestBody?: {
            content: {
                "application/json": components["schemas"]["NewPreviewTicket"] | null;
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["PreviewTicket"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    show_pull_request: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["PullRequest"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    propose: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody?: {
            content: {
                "application/json": {
                    /**
                     * @description The branch of the first repository to merge into. The default is the branch that the
                     *     session started from.
                     * @default null
                     */
                    base?: string | null;
                    /** @default false */
                    draft?: boolean;
                    /**
                     * @description If omitted, the agent writes the title.
                     * @default null
                     */
                    title?: string | null;
                } | null;
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Sent"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    add_repository: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["NewRepository"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Sent"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    retry_session: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Sent"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    change_session_settings: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["AgentSettings"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Session"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    share_session: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Session"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    unshare_session: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Session"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    open_stream: {
        parameters: {
            query?: {
                /** @description With `false`, a session that has no sandbox is not woken or waited for. */
                wake?: boolean | null;
            };
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            /** @description The WebSocket is open. */
            101: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    suspend_session: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Session"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    unarchive_session: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Session"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    list_options: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["SignInOptions"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    sign_in_browser: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["User"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    finish_oidc: {
        parameters: {
            query?: {
                code?: string | null;
                state?: string | null;
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            303: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    create_link: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Token"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    begin_oidc: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            303: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    storage: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["StorageStatus"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    show_team: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Team"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    set_team: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": {
                    /** @description Upper limits on the settings of members' own environments. */
                    ceilings?: {
                        /**
                         * Format: double
                         * @default null
                         */
                        cpus?: number | null;
                        /**
                         * @description Hosts that no rule, credential or repository can allow. An entry without a port covers
                         *     every port.
                         * @default []
                         */
                        denied_hosts?: components["schemas"]["HostRule"][];
                        /**
                         * @description Whether Docker is forbidden.
                         * @default false
                         */
                        deny_docker?: boolean;
                        /**
                         * Format: int64
                         * @default null
                         */
                        disk_bytes?: number | null;
                        /**
                         * @description The allowed images. An empty list allows all.
                         * @default []
                         */
                        images?: string[];
                        /**
                         * Format: int64
                         * @default null
                         */
                        memory_bytes?: number | null;
                        /** @default null */
                        network?: components["schemas"]["NetworkLevel"] | null;
                    };
                    /**
                     * @description The name or id of a shared environment, for users who have not chosen a default.
                     * @default null
                     */
                    default_environment?: string | null;
                    /**
                     * Format: int64
                     * @description Increases with each change. A write that carries an older version fails with 409.
                     * @default null
                     */
                    version?: number | null;
                };
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Team"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    patch_team: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["Patch"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Team"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    rotate_sealing_key: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["KeyRotation"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    list_tokens: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Token"][];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    create_token: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["NewToken"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Token"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    revoke_token: {
        parameters: {
            query?: {
                /** @description Whether the token's dependents keep working. Use this only for a token that has not leaked. */
                keep_dependents?: boolean;
            };
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    list_dependents: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Dependent"][];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    upload_limit: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": number;
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    upload: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                digest: string;
            };
            cookie?: never;
        };
        requestBody?: {
            content: {
                "application/octet-stream": unknown;
            };
        };
        responses: {
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    report_usage: {
        parameters: {
            query?: {
                /** @description 30 days ago by default. */
                since?: string | null;
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["UsageReport"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    list_users: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["User"][];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    add_user: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["NewUser"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["CreatedUser"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    change_user: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                user: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["UserChange"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["User"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    set_limits: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                user: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": {
                    /**
                     * Format: double
                     * @description The limit on the model's cost per day, in US dollars. A day starts at midnight UTC.
                     * @default null
                     */
                    max_daily_cost_usd?: number | null;
                    /**
                     * Format: int32
                     * @description The limit on sessions that are queued, starting, running or waiting for input.
                     * @default null
                     */
                    max_sessions?: number | null;
                };
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["User"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    patch_limits: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                user: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["Patch"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["User"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    parse_variables: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["VariablesFile"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": {
                        [key: string]: string;
                    };
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    list_webhooks: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Webhook"][];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    put_webhook: {
        parameters: {
            query?: {
                /** @description Whether to replace one that has this name. Otherwise that is refused with 409. */
                replace?: boolean;
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["NewWebhook"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Webhook"];
                };
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    remove_webhook: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                name: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
    test_webhook: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                name: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            204: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description An error. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ErrorBody"];
                };
            };
        };
    };
}
