-- The kind of a git host, or NULL if it is unknown. Unless the user chose it, it is detected again with each new token.
ALTER TABLE connections ADD COLUMN forge TEXT;
ALTER TABLE connections ADD COLUMN forge_is_chosen BIGINT NOT NULL DEFAULT 0;

-- Every git host was taken for GitHub Enterprise. These public hosts are known to be something else.
UPDATE connections SET forge = 'github' WHERE service LIKE 'git:%'
AND service NOT IN ('git:gitlab.com:443', 'git:codeberg.org:443', 'git:gitea.com:443', 'git:bitbucket.org:443');
