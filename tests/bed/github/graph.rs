//! GraphQL, validated and executed against GitHub's published schema.
//!
//! A node is JSON with its `id`, the `container` that lists it and its `repository`. A string where
//! the schema has an object is that node's id, and a field that a node lacks gets an empty value.

use std::sync::LazyLock;

use apollo_compiler::resolvers::{Execution, FieldError, ObjectValue, ResolveInfo, ResolvedValue};
use apollo_compiler::schema::{ExtendedType, Type};
use apollo_compiler::validation::Valid;
use apollo_compiler::{ExecutableDocument, Schema};
use serde_json::{Value, json};

static SCHEMA: LazyLock<Valid<Schema>> = LazyLock::new(|| {
    let text = std::fs::read_to_string(crate::bed::fixture("github.graphql")).unwrap();
    Valid::assume_valid(Schema::parse(text, "schema").unwrap_or_else(|invalid| invalid.partial))
});

#[derive(Default)]
pub(crate) struct Graph {
    nodes: Vec<Value>,
}

impl Graph {
    /// Its id is its name. It has the label `bug`, and issue 1, whose id is `NAME/1`.
    pub(crate) fn add_repository(&mut self, name: &str) {
        let (owner, short) = name.split_once('/').unwrap();
        self.nodes.push(json!({"__typename": "Repository", "id": name, "repository": name, "nameWithOwner": name,
            "name": short, "owner": {"__typename": "Organization", "login": owner}, "hasIssuesEnabled": true,
            "viewerPermission": "WRITE", "defaultBranchRef": {"name": "main"}, "assignableUsers": ["octo"],
            "suggestedActors": ["octo"]}));
        self.nodes.push(json!({"__typename": "User", "id": "octo", "login": "octo"}));
        self.insert("Issue", name, json!({"title": format!("The first of {name}")}));
        self.insert("Label", name, json!({"name": "bug"}));
    }

    pub(crate) fn all(&self, kind: &str) -> Vec<Value> {
        self.nodes.iter().filter(|node| node["__typename"] == kind).cloned().collect()
    }

    pub(super) fn repositories(&self) -> impl Iterator<Item = String> + use<> {
        self.all("Repository").into_iter().map(|node| node["id"].as_str().unwrap().to_owned())
    }

    fn insert(&mut self, kind: &str, container: &str, mut node: Value) -> Value {
        let number = 1 + self.nodes.iter().filter(|node| node["container"] == container).count();
        let repository = container.splitn(3, '/').take(2).collect::<Vec<_>>().join("/");
        let page = format!(
            "https://github.com/{repository}/{}/{number}",
            if kind == "Issue" { "issues" } else { "pull" }
        );
        let check = json!({"__typename": "CheckRun", "name": "build", "status": "COMPLETED", "conclusion": "FAILURE"});
        let fixed = json!({"__typename": kind, "id": format!("{container}/{number}"), "container": container, "url": page,
            "repository": repository, "number": number, "author": "octo", "headRepository": repository,
            "mergeStateStatus": "CLEAN",
            "state": if kind == "PullRequestReview" { "COMMENTED" } else { "OPEN" },
            "commits": [{"commit": {"statusCheckRollup": {"contexts": [check]}}}]});
        node.as_object_mut().unwrap().extend(fixed.as_object().unwrap().clone());
        self.nodes.push(node);
        fixed["id"].clone()
    }

    /// Creates a node, or merges the input into the one that it names. Returns the payload.
    fn mutate(&mut self, name: &str, input: &Value) -> Value {
        let keys = [
            "repositoryId",
            "subjectId",
            "pullRequestId",
            "issueId",
            "labelableId",
            "lockableId",
            "assignableId",
            "id",
        ];
        let subject = keys.iter().find_map(|key| input[key].as_str()).unwrap();
        let id = match name {
            "createIssue" | "createPullRequest" => {
                self.insert(&name["create".len()..], subject, input.clone())
            }
            "addComment" => self.insert("IssueComment", subject, input.clone()),
            "addPullRequestReview" => self.insert("PullRequestReview", subject, input.clone()),
            _ => {
                let node = self.nodes.iter_mut().find(|node| node["id"] == subject).unwrap();
                node.as_object_mut().unwrap().extend(input.as_object().unwrap().clone());
                node["state"] = if name.starts_with("close") { "CLOSED" } else { "OPEN" }.into();
                subject.into()
            }
        };
        json!({"issue": id, "pullRequest": id, "commentEdge": {"node": id}})
    }

    pub(super) fn execute(&mut self, request: &Value, visible: Vec<String>) -> Value {
        let document = match ExecutableDocument::parse_and_validate(
            &SCHEMA,
            request["query"].as_str().unwrap(),
            "query",
        ) {
            Ok(document) => document,
            // GitHub lets two fragments give one name to fields of different types, and gh relies
            // on that.
            Err(invalid)
                if invalid
                    .errors
                    .iter()
                    .all(|error| error.error.to_string().contains("different types")) =>
            {
                Valid::assume_valid(invalid.partial)
            }
            Err(invalid) => return json!({"errors": [{"message": invalid.errors.to_string()}]}),
        };
        let variables = serde_json::from_value::<Option<_>>(request["variables"].clone())
            .unwrap()
            .unwrap_or_default();
        let world = World { graph: self.into(), visible };
        let root = Object {
            world: &world,
            kind: document.operations.get(None).unwrap().object_type().to_string(),
            value: json!({}),
        };
        let execution = Execution::new(&SCHEMA, &document)
            .raw_variable_values(&variables)
            .enable_schema_introspection(true);
        execution.execute_sync(&root).map_or_else(
            |error| json!({"errors": [{"message": error.message().to_string()}]}),
            |done| json!(done),
        )
    }
}

struct World<'a> {
    graph: std::cell::RefCell<&'a mut Graph>,
    visible: Vec<String>,
}

struct Object<'a, 'b> {
    world: &'a World<'b>,
    kind: String,
    value: Value,
}

impl<'b> World<'b> {
    fn find(&self, is_wanted: impl Fn(&Value) -> bool) -> Vec<Value> {
        let is_visible = |node: &&Value| {
            node["repository"].is_null()
                || self.visible.iter().any(|name| node["repository"] == **name)
        };
        self.graph
            .borrow()
            .nodes
            .iter()
            .filter(is_visible)
            .filter(|node| is_wanted(node))
            .cloned()
            .collect()
    }

    fn present(&self, kind: &Type, value: Value) -> ResolvedValue<'_> {
        let name = kind.inner_named_type().as_str();
        let leaf = |value: Value| ResolvedValue::Leaf(serde_json::from_value(value).unwrap());
        match (&SCHEMA.types[name], value) {
            (_, items) if kind.is_list() => {
                let items = items.as_array().cloned().unwrap_or_default();
                ResolvedValue::list(
                    items
                        .into_iter()
                        .map(|item| self.present(kind.item_type(), item))
                        .collect::<Vec<_>>(),
                )
            }
            (_, Value::Array(nodes)) => {
                let edges: Vec<_> = nodes.iter().map(|node| json!({"node": node})).collect();
                self.present(
                    kind,
                    json!({"totalCount": nodes.len(), "issueCount": nodes.len(), "edges": edges, "nodes": nodes}),
                )
            }
            (_, Value::Null) if !kind.is_non_null() => ResolvedValue::null(),
            (ExtendedType::Enum(choices), Value::Null) => leaf(json!(choices.values.keys().next())),
            (ExtendedType::Scalar(_), Value::Null) => leaf(match name {
                "Int" => json!(0),
                "Boolean" => json!(false),
                "DateTime" => json!("2026-01-01T00:00:00Z"),
                _ => json!(""),
            }),
            (definition, value) if definition.is_leaf() => leaf(value),
            (_, Value::String(id)) => match self.find(|node| node["id"] == id).pop() {
                Some(node) => self.present(kind, node),
                None => ResolvedValue::null(),
            },
            (_, value) => {
                let kind = value["__typename"].as_str().unwrap_or(name).to_owned();
                ResolvedValue::object(Object { world: self, kind, value })
            }
        }
    }
}

impl ObjectValue for Object<'_, '_> {
    fn type_name(&self) -> &str {
        &self.kind
    }

    fn resolve_field<'a>(
        &'a self,
        info: &'a ResolveInfo<'a>,
    ) -> Result<ResolvedValue<'a>, FieldError> {
        let (name, kind, arguments) =
            (info.field_name(), &info.field_definition().ty, json!(info.arguments()));
        let text = |key: &str| arguments[key].as_str().unwrap_or_default();
        let contained = |key: &str| {
            let fits = |node: &Value| arguments[key].is_null() || node[key] == arguments[key];
            self.world.find(|node| {
                node["container"].is_string() && node["container"] == self.value["id"] && fits(node)
            })
        };
        let listed = SCHEMA
            .type_field(kind.inner_named_type(), "nodes")
            .map(|nodes| nodes.ty.inner_named_type().as_str());
        let value = match (self.kind.as_str(), name, listed) {
            ("Mutation", ..) => self.world.graph.borrow_mut().mutate(name, &arguments["input"]),
            ("Query", "repository", _) => json!(format!("{}/{}", text("owner"), text("name"))),
            ("Query", "node", _) => arguments["id"].clone(),
            ("Query", "nodes", _) => arguments["ids"].clone(),
            ("Query", "viewer" | "user", _) => json!("octo"),
            ("Query", "search", _) => {
                let kind = if text("query").contains(":issue") { "Issue" } else { "PullRequest" };
                let is_named = |node: &Value| {
                    text("query")
                        .split(' ')
                        .any(|word| json!(word.strip_prefix("repo:")) == node["repository"])
                };
                self.world.find(|node| node["__typename"] == kind && is_named(node)).into()
            }
            _ if !self.value[name].is_null() => self.value[name].clone(),
            ("Repository", "issue" | "pullRequest" | "issueOrPullRequest", _) => {
                contained("number").pop().into()
            }
            (_, _, Ok(listed)) => contained("headRefName")
                .into_iter()
                .filter(|node| node["__typename"] == listed)
                .collect(),
            _ => Value::Null,
        };
        Ok(self.world.present(kind, value))
    }
}
