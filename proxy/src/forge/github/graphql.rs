//! Checks requests to GitHub's GraphQL API, and collects the repositories and node ids that they
//! name.

mod fields;
pub(crate) mod nodes;
pub(crate) mod search;

use std::collections::{BTreeSet, HashMap, HashSet};

use apollo_compiler::ast::{self, Definition, OperationType, Selection};
use apollo_compiler::parser::Parser;
use berth_protocol::Secret;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use self::fields::Class;
use super::review;
use crate::denial::Denial;

/// The largest request that is accepted.
pub(crate) const MAX_BODY_BYTES: usize = 1 << 20;

/// The most ids that GitHub looks up at once.
const MAX_NODES: usize = 100;

/// Inputs that name people or issue types, which belong to no repository.
const UNOWNED_INPUTS: [&str; 6] =
    ["actorIds", "assigneeIds", "botIds", "issueTypeId", "teamIds", "userIds"];

/// What a session may access at one GraphQL endpoint.
#[derive(Clone, Debug)]
pub(crate) struct Scope {
    /// Each attached repository as `owner/name`, with its token.
    pub(crate) repositories: Vec<(String, Option<Secret>)>,
    pub(crate) may_write: bool,
}

/// An operation that is allowed, provided that its nodes belong to the session's repositories.
#[derive(Debug, Default)]
pub(crate) struct Operation {
    /// The request, serialized again from what the proxy parsed. So the server cannot read
    /// anything in it that the proxy did not check.
    pub(crate) body: Vec<u8>,
    /// The first repository that it names, as an index into the scope.
    pub(crate) repository: Option<usize>,
    pub(crate) nodes: BTreeSet<Node>,
}

/// An object that an operation names by its id.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Node {
    id: String,
    /// Whether the node must belong to an attached repository. Otherwise it must be a person or an
    /// issue type.
    is_owned: bool,
}

/// Why an operation is not allowed.
#[derive(Debug)]
enum Violation {
    /// The operation would approve a pull request or dismiss a review.
    Approval,
    Other(String),
}

impl<T: Into<String>> From<T> for Violation {
    fn from(why: T) -> Self {
        Self::Other(why.into())
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Request {
    query: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    variables: Option<Map<String, Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    operation_name: Option<String>,
}

/// The denial for a GraphQL request, with `why` cut to one short line.
pub(crate) fn denial(why: impl std::fmt::Display) -> Denial {
    let why: String =
        why.to_string().chars().map(|c| if c.is_control() { ' ' } else { c }).take(200).collect();
    let advice = "Use REST: gh api repos/{owner}/{repo}/...";
    Denial::request(
        "github graphql",
        format!("This GraphQL query is not enabled for this session: {why}. {advice}"),
    )
}

impl Scope {
    /// Parses a request's body, and checks each field against the allowlist.
    pub(crate) fn check(&self, body: &[u8]) -> Result<Operation, Denial> {
        let mut request: Request = serde_json::from_slice(body)
            .map_err(|_| denial("the body is not JSON with a query and its variables"))?;
        let document = Parser::new()
            .recursion_limit(40)
            .token_limit(20_000)
            .parse_ast(&request.query, "query");
        let document = document.map_err(|_| denial("the query does not parse"))?;
        let walked = self.walk(&document, request.variables.clone().unwrap_or_default());
        let mut operation = walked.map_err(|violation| match violation {
            Violation::Approval => review::approval_denial(),
            Violation::Other(why) => denial(why),
        })?;
        request.query = document.serialize().no_indent().to_string();
        operation.body = serde_json::to_vec(&request).map_err(denial)?;
        Ok(operation)
    }

    /// The index of the attached repository `owner/name`.
    pub(crate) fn find(&self, name: &str) -> Option<usize> {
        self.repositories.iter().position(|(attached, _)| attached.eq_ignore_ascii_case(name))
    }

    fn walk(
        &self,
        document: &ast::Document,
        variables: Map<String, Value>,
    ) -> Result<Operation, Violation> {
        let (mut operations, mut fragments) = (Vec::new(), HashMap::new());
        for definition in &document.definitions {
            match definition {
                Definition::OperationDefinition(operation) => operations.push(operation),
                Definition::FragmentDefinition(fragment)
                    if !fragments.contains_key(&fragment.name) =>
                {
                    fragments.insert(&fragment.name, &fragment.selection_set);
                }
                _ => return Err("the query defines a type, or defines a fragment twice".into()),
            }
        }
        let [operation] = operations[..] else {
            return Err("the query must have exactly one operation".into());
        };
        let root = match operation.operation_type {
            OperationType::Query => "query",
            OperationType::Mutation if self.may_write => "mutation",
            _ => {
                return Err("only the agent may send a mutation, and subscriptions are not \
                            allowed"
                    .into());
            }
        };
        require_distinct(operation.variables.iter().map(|variable| &variable.name))?;
        let mut walk = Walk {
            scope: self,
            variables,
            expansion_left: 4 * MAX_BODY_BYTES,
            found: Operation::default(),
        };
        for variable in &operation.variables {
            if let Some(default) = &variable.default_value {
                let default = walk.value(default)?;
                walk.variables.entry(variable.name.as_str()).or_insert(default);
            }
        }

        // Directives are ignored, so a field is checked even if a directive would skip it.
        let mut pending = vec![(root, &operation.selection_set)];
        let mut spread = HashSet::new();
        while let Some((class, selections)) = pending.pop() {
            for selection in selections {
                match selection {
                    Selection::Field(field) => pending
                        .extend(walk.field(class, field)?.map(|next| (next, &field.selection_set))),
                    Selection::InlineFragment(fragment) => {
                        pending.push((class, &fragment.selection_set))
                    }
                    Selection::FragmentSpread(named) => {
                        let name = &named.fragment_name;
                        let fragment = fragments
                            .get(name)
                            .ok_or_else(|| format!("there is no fragment {name}"))?;
                        pending.extend(spread.insert((class, name)).then_some((class, *fragment)));
                    }
                }
            }
        }
        Ok(walk.found)
    }
}

/// Rejects a repeated name, because the proxy and the server could each use a different value.
fn require_distinct<'a>(
    mut names: impl Iterator<Item = &'a apollo_compiler::Name>,
) -> Result<(), String> {
    let mut seen = HashSet::new();
    names
        .find(|name| !seen.insert(*name))
        .map_or(Ok(()), |name| Err(format!("the query gives {name} twice")))
}

/// The state of a walk over one operation's fields.
struct Walk<'a> {
    scope: &'a Scope,
    variables: Map<String, Value>,
    /// How many more bytes variables may expand to.
    expansion_left: usize,
    found: Operation,
}

impl Walk<'_> {
    /// Returns the class of what the field selects, unless it is a scalar.
    fn field(&mut self, class: Class, field: &ast::Field) -> Result<Option<Class>, Violation> {
        let name = field.name.as_str();
        let next = fields::find(class, name)
            .filter(|next| next.is_none() == field.selection_set.is_empty());
        let next = next.ok_or_else(|| format!("the field {name} is not on the allowlist"))?;
        let arguments =
            self.object(field.arguments.iter().map(|argument| (&argument.name, &*argument.value)))?;
        let text = |key: &str| arguments[key].as_str().unwrap_or_default();
        match (class, name) {
            ("query", "repository") => {
                self.use_repository(&format!("{}/{}", text("owner"), text("name")))?
            }
            ("query", "search") if !text("type").starts_with("ISSUE") => {
                return Err("only issues and pull requests may be searched".into());
            }
            ("query", "search") => {
                search::repositories(text("query"))
                    .map_err(|error| error.to_string())?
                    .into_iter()
                    .try_for_each(|name| self.use_repository(name))?;
            }
            ("query", "organization") => {
                let owns = |name: &str| {
                    name.split('/')
                        .next()
                        .is_some_and(|owner| owner.eq_ignore_ascii_case(text("login")))
                };
                if !self.scope.repositories.iter().any(|(name, _)| owns(name)) {
                    let why = format!("{} owns no repository of this session", text("login"));
                    return Err(why.into());
                }
            }
            ("mutation", _) if !arguments["input"].is_object() => {
                return Err("a mutation's input must be an object".into());
            }
            ("mutation", _) if !review::is_allowed_event(&arguments["input"]["event"]) => {
                return Err(Violation::Approval);
            }
            ("mutation", _) => check_input(&arguments["input"])?,
            _ => {}
        }
        self.collect_nodes("", &arguments)?;
        Ok(next)
    }

    fn use_repository(&mut self, name: &str) -> Result<(), String> {
        let at = self
            .scope
            .find(name)
            .ok_or_else(|| format!("{name} is not a repository of this session"))?;
        self.found.repository.get_or_insert(at);
        Ok(())
    }

    /// Collects the ids in an argument. GitHub names every argument and input of the type ID in one
    /// of the ways below.
    fn collect_nodes(&mut self, key: &str, value: &Value) -> Result<(), String> {
        let is_id = matches!(key, "id" | "ids") || key.ends_with("Id") || key.ends_with("Ids");
        match value {
            Value::Object(fields) => {
                fields.iter().try_for_each(|(key, value)| self.collect_nodes(key, value))
            }
            Value::Array(items) => items.iter().try_for_each(|item| self.collect_nodes(key, item)),
            _ if !is_id || value.is_null() || key == "clientMutationId" => Ok(()),
            Value::String(id) if self.found.nodes.len() < MAX_NODES => {
                self.found
                    .nodes
                    .insert(Node { id: id.clone(), is_owned: !UNOWNED_INPUTS.contains(&key) });
                Ok(())
            }
            _ => Err(format!("ids must be strings, and a query may have at most {MAX_NODES}")),
        }
    }

    fn object<'a>(
        &mut self,
        entries: impl Iterator<Item = (&'a apollo_compiler::Name, &'a ast::Value)> + Clone,
    ) -> Result<Value, String> {
        require_distinct(entries.clone().map(|(name, _)| name))?;
        entries
            .map(|(name, value)| Ok((name.to_string(), self.value(value)?)))
            .collect::<Result<_, _>>()
            .map(Value::Object)
    }

    fn value(&mut self, value: &ast::Value) -> Result<Value, String> {
        Ok(match value {
            ast::Value::Variable(name) => {
                let value = self.variables.get(name.as_str()).unwrap_or(&Value::Null);
                self.expansion_left = self
                    .expansion_left
                    .checked_sub(value.to_string().len())
                    .ok_or("the query repeats its variables too often")?;
                value.clone()
            }
            ast::Value::Null => Value::Null,
            ast::Value::String(text) => text.as_str().into(),
            ast::Value::Enum(name) => name.as_str().into(),
            // The rules only need to know that a number or a boolean is not a string.
            ast::Value::Int(_) | ast::Value::Float(_) | ast::Value::Boolean(_) => true.into(),
            ast::Value::List(items) => {
                items.iter().map(|item| self.value(item)).collect::<Result<_, _>>()?
            }
            ast::Value::Object(fields) => {
                self.object(fields.iter().map(|(name, value)| (name, &**value)))?
            }
        })
    }
}

/// Checks a mutation's inputs against the allowlist. Null inputs pass, because gh sends some that
/// it does not use.
fn check_input(input: &Value) -> Result<(), String> {
    match input {
        Value::Array(items) => items.iter().try_for_each(check_input),
        Value::Object(entries) => entries.iter().try_for_each(|(key, value)| {
            if !fields::is_input(key) && !value.is_null() {
                return Err(format!("the input {key} is not on the allowlist"));
            }
            check_input(value)
        }),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests;
