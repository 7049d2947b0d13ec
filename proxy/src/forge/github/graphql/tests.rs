use apollo_compiler::Schema;
use apollo_compiler::schema::ExtendedType;
use serde_json::json;

use super::*;

fn scope() -> Scope {
    Scope {
        repositories: vec![("acme/app".into(), None), ("acme/lib".into(), None)],
        may_write: true,
    }
}

fn check(query: &str, variables: Value) -> Result<Operation, Denial> {
    scope().check(json!({"query": query, "variables": variables}).to_string().as_bytes())
}

#[test]
fn a_repository_is_found_in_literals_variables_and_defaults() {
    let query = r#"query($o: String! = "ACME", $n: String! = "other") {
        repository(owner: $o, name: $n) { id } }"#;
    assert_eq!(check(query, json!({"n": "Lib"})).unwrap().repository, Some(1));
    assert!(
        check(query, json!({})).unwrap_err().message.contains("ACME/other is not a repository")
    );
}

#[test]
fn nothing_outside_the_allowlist_passes_however_it_is_written() {
    for (query, cause) in [
        ("{ APP { id } a: repository(owner: \"acme\", name: \"other\") { id } }", "acme/other"),
        (
            "{ ...F } fragment F on Query { ... { repository(owner: \"x\", name: \"y\") { id } } }",
            "x/y",
        ),
        ("{ repository(owner: \"acme\", name: \"app\", name: \"other\") { id } }", "twice"),
        ("{ APP { id: tempCloneToken } }", "tempCloneToken"),
        ("{ APP { owner { repository(name: \"other\") { id } } } }", "field repository"),
        ("{ APP { parent { issues { totalCount } } } }", "field issues"),
        (
            "{ APP { ...F parent { ...F } } } fragment F on Repository { issues { totalCount } }",
            "field issues",
        ),
        ("{ APP { object(expression: \"HEAD:a\") @skip(if: true) { id } } }", "field object"),
        ("{ viewer { repositories { totalCount } } }", "field repositories"),
        ("{ organization(login: \"other\") { id } }", "owns no repository"),
        ("{ search(type: REPOSITORY, query: \"repo:acme/app\") { issueCount } }", "only issues"),
        (
            "{ search(type: ISSUE, query: \"repo:acme/app repo:acme/other\") { issueCount } }",
            "acme/other",
        ),
        ("{ node(id: 1) { id } }", "must be strings"),
        (
            "mutation { mergePullRequest(input: {pullRequestId: \"1\"}) { clientMutationId } }",
            "mergePullRequest",
        ),
        (
            "mutation { addSubIssue(input: {subIssueUrl: \"x\"}) { clientMutationId } }",
            "subIssueUrl",
        ),
        ("query A { APP { id } } query B { APP { id } }", "one operation"),
        (
            "{ ...F } fragment F on Query { APP { id } } fragment F on Query { viewer { id } }",
            "twice",
        ),
        ("subscription { APP { id } }", "subscriptions"),
        ("{ APP { id }", "does not parse"),
    ] {
        let query = query.replace("APP", r#"repository(owner: "acme", name: "app")"#);
        let message = check(&query, json!({})).unwrap_err().message;
        assert!(
            message.starts_with("This GraphQL query is not enabled") && message.contains(cause),
            "{query}: {message}"
        );
    }
    assert!(scope().check(br#"{"query": "{ viewer { id } }", "id": "stored"}"#).is_err());
    let write =
        json!({"query": "mutation { closeIssue(input: {}) { clientMutationId } }"}).to_string();
    assert!(scope().check(write.as_bytes()).is_ok());
    assert!(Scope { may_write: false, ..scope() }.check(write.as_bytes()).is_err());
}

#[test]
fn a_review_may_comment_or_request_changes_and_never_approve() {
    let review = |variables: &str, input: &str, values: Value| {
        check(
            &format!(
                "mutation{variables} {{ a: addPullRequestReview(input: {input}) {{ \
                 clientMutationId }} }}"
            ),
            values,
        )
    };
    for (event, passes) in [
        ("COMMENT", true),
        ("REQUEST_CHANGES", true),
        ("APPROVE", false),
        ("DISMISS", false),
        ("approve", false),
    ] {
        for outcome in [
            review("", &format!("{{event: {event}}}"), json!({})),
            review("", &format!("{{event: \"{event}\"}}"), json!({})),
            review("($e: E)", "{event: $e}", json!({"e": event})),
            review(&format!("($e: E = {event})"), "{event: $e}", json!({})),
            review(&format!("($i: I = {{event: {event}}})"), "$i", json!({})),
            review("($i: I = {event: COMMENT})", "$i", json!({"i": {"event": event}})),
        ] {
            assert_eq!(
                outcome.err().map(|denial| denial.rule),
                (!passes).then_some("github review"),
                "{event}"
            );
        }
    }
    assert!(review("", "{body: \"pending\"}", json!({})).is_ok());
    for input in [
        "{event: [APPROVE]}",
        "[{event: APPROVE}]",
        "{event: COMMENT, event: APPROVE}",
        "{Event: APPROVE}",
        "$i",
    ] {
        assert!(
            review("($i: I)", input, json!({"i": r#"{"event": "APPROVE"}"#})).is_err(),
            "{input}"
        );
    }
    for name in
        ["submitPullRequestReview", "dismissPullRequestReview", "enablePullRequestAutoMerge"]
    {
        assert!(
            check(&format!("mutation {{ {name}(input: {{}}) {{ clientMutationId }} }}"), json!({}))
                .is_err(),
            "{name}"
        );
    }
}

#[test]
fn what_goes_upstream_is_what_was_checked() {
    let body = br#"{"query":
        "query($n: String!) { # }\n repository(owner: \"\"\"acme\"\"\", name: $n) { id } }",
        "variables": {"n": "other", "n": "app"}}"#;
    let sent: Value = serde_json::from_slice(&scope().check(body).unwrap().body).unwrap();
    let query = r#"query($n: String!) { repository(owner: "acme", name: $n) { id } }"#;
    assert_eq!(sent, json!({"query": query, "variables": {"n": "app"}}));
}

#[test]
fn a_cycle_of_fragments_ends_and_a_repeated_variable_is_bounded() {
    assert!(
        check(
            "{ ...A } fragment A on Query { ...B ...B } fragment B on Query { ...A ...A }",
            json!({})
        )
        .is_ok()
    );
    let repeats = format!("query($v: String) {{ user(login: [{}]) {{ id }} }}", "$v ".repeat(5000));
    assert!(
        check(&repeats, json!({"v": "x".repeat(100_000)}))
            .unwrap_err()
            .message
            .contains("too often")
    );
}

#[test]
fn every_id_must_resolve_to_the_sessions_own() {
    let input = json!({"id": "a", "labelIds": ["b"], "assigneeIds": ["c"], "projectIds": null,
        "clientMutationId": "d"});
    let operation = check(
        "mutation($i: I!) { updateIssue(input: $i) { clientMutationId } }",
        json!({"i": input}),
    )
    .unwrap();
    let within = |name: &str| json!({"__typename": "Issue", "repository": {"nameWithOwner": name}});
    let (own, user) = (within("Acme/App"), json!({"__typename": "User"}));
    for (found, expected) in [
        (json!([own, own, user]), None),
        (json!([own, within("acme/other"), user]), Some("b")),
        (json!([user, own, user]), Some("a")),
        (json!([own, own, within("acme/other")]), Some("c")),
        (json!([own, null, user]), Some("b")),
        (json!(null), Some("a")),
    ] {
        let foreign =
            nodes::find_foreign_node(&scope(), &operation, &json!({"data": {"nodes": found}}));
        assert_eq!(foreign.map(|node| node.id.as_str()), expected, "{found}");
    }
}

/// The allowlist has no types, so this test follows it through GitHub's published schema.
#[test]
#[ignore = "needs github.graphql: run scripts/test"]
fn by_githubs_schema_the_allowlist_stays_in_the_repository_and_sees_every_id() {
    let schema = String::from_utf8(crate::forge::github::tests::fixture("github.graphql")).unwrap();
    let schema = Schema::parse(schema, "schema").unwrap_or_else(|invalid| invalid.partial);
    let implementers = schema.implementers_map();
    let objects = |name: &str| -> Vec<String> {
        match &schema.types[name] {
            // An id passes only if the lookup knows its type, and a search only for issues and pull
            // requests.
            _ if name == "Node" => nodes::LOOKUP
                .split("on ")
                .skip(1)
                .map(|rest| rest.split(' ').next().unwrap().into())
                .collect(),
            _ if name == "SearchResultItem" => vec!["Issue".into(), "PullRequest".into()],
            ExtendedType::Union(union) => {
                union.members.iter().map(|member| member.to_string()).collect()
            }
            ExtendedType::Interface(_) => {
                implementers[name].objects.iter().map(|object| object.to_string()).collect()
            }
            _ => vec![name.into()],
        }
    };
    let mut pending = vec![("query", "Query".to_owned()), ("mutation", "Mutation".to_owned())];
    let (mut reached, mut used, mut returns) = (HashSet::new(), HashSet::new(), BTreeSet::new());
    while let Some((class, object)) = pending.pop() {
        for (name, field) in &schema.get_object(&object).unwrap().fields {
            let kind = field.ty.inner_named_type();
            let Some(next) = fields::find(class, name)
                .filter(|next| next.is_none() == schema.types[kind].is_leaf())
            else {
                continue;
            };
            used.insert((class, name.as_str()));
            let mut inputs: Vec<_> = field.arguments.iter().collect();
            while let Some(input) = inputs.pop() {
                let nested = schema
                    .get_input_object(input.ty.inner_named_type())
                    .into_iter()
                    .flat_map(|input| input.fields.values());
                inputs.extend(
                    nested
                        .map(|field| &field.node)
                        .filter(|field| class != "mutation" || fields::is_input(&field.name)),
                );
                used.insert(("input", input.name.as_str()));
                let literal = json!({input.name.as_str(): "x"});
                let mut walk = Walk {
                    scope: &scope(),
                    variables: Map::new(),
                    expansion_left: 0,
                    found: Operation::default(),
                };
                walk.collect_nodes("", &literal).unwrap();
                assert!(
                    input.ty.inner_named_type() != "ID" || walk.found.nodes.len() == 1,
                    "{object}.{name}: {}",
                    input.name
                );
            }
            let Some(next) = next else { continue };
            for found in objects(kind) {
                let is_wrapper =
                    ["Connection", "Edge", "Payload"].iter().any(|end| object.ends_with(end));
                if next == "own"
                    && !is_wrapper
                    && ["Repository", "Issue", "PullRequest"]
                        .iter()
                        .any(|root| found.trim_end_matches("Connection") == *root)
                {
                    returns.insert(format!("{object}.{name}"));
                }
                pending.extend(reached.insert((next, found.clone())).then_some((next, found)));
            }
        }
    }
    // Each of these fields gives only what lies in the same repository, or what its arguments were
    // checked to name.
    let expected = "IssueComment.issue IssueComment.pullRequest Label.issues Label.pullRequests \
                    Milestone.issues Milestone.pullRequests AutoMergeRequest.pullRequest \
                    PullRequestCommit.pullRequest PullRequestReview.pullRequest \
                    PullRequestReviewComment.pullRequest PullRequestReviewThread.pullRequest \
                    ReviewRequest.pullRequest Query.node Query.nodes Query.repository \
                    Repository.issue Repository.issueOrPullRequest Repository.issues \
                    Repository.pullRequest Repository.pullRequests";
    assert_eq!(returns, expected.split(' ').map(str::to_owned).collect());
    assert!(
        !["User", "Organization", "Team", "ProjectV2"]
            .iter()
            .any(|name| reached.contains(&("own", name.to_string())))
    );
    let listed = fields::ALLOWLIST
        .iter()
        .flat_map(|(class, names)| names.keys().map(|name| (*class, *name)));
    let unknown: Vec<_> = listed
        .filter(|entry| !used.contains(entry) && entry.0 != "schema" && entry.1 != "__type")
        .collect();
    assert_eq!(unknown, []);
}
