//! The claims about an account that decide whether it may sign in.

use serde_json::{Map, Value};

/// An account's claims. One that has an unexpected type counts as absent, because providers differ.
#[derive(Debug)]
pub(super) struct Claims {
    pub(super) subject: String,
    /// Empty if the provider sent none.
    pub(super) email: String,
    pub(super) email_verified: Option<bool>,
    /// Google's `hd`: the domain that manages the account.
    pub(super) hosted_domain: Option<String>,
    pub(super) groups: Vec<String>,
}

impl Claims {
    /// Reads verified claims. The operator may name any claim as `groups_claim`, even `email`.
    pub(super) fn parse(raw: &Value, groups_claim: &str) -> Self {
        let string = |value: &Value| value.as_str().map(String::from);
        Self {
            subject: string(&raw["sub"]).unwrap_or_default(),
            email: string(&raw["email"]).unwrap_or_default(),
            email_verified: match &raw["email_verified"] {
                Value::Null => None,
                // Some providers, such as Cognito, send a string.
                value => Some(*value == true || *value == "true"),
            },
            hosted_domain: string(&raw["hd"]),
            groups: match &raw[groups_claim] {
                Value::Array(groups) => groups.iter().filter_map(string).collect(),
                group => string(group).into_iter().collect(),
            },
        }
    }
}

/// Adds the userinfo endpoint's claims to an ID token's, if both are about the same account.
pub(super) fn merge_userinfo(raw: &mut Value, userinfo: Map<String, Value>) {
    if userinfo.get("sub") != raw.get("sub") {
        return;
    }
    // The token's `email_verified` says nothing about a different address.
    if !raw["email"].is_null() && userinfo.get("email").is_some_and(|email| *email != raw["email"])
    {
        raw["email_verified"] = Value::Null;
    }
    for (name, value) in userinfo {
        raw[name] = value;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn merged(userinfo: Value) -> Claims {
        let mut raw = json!({"sub": "1", "email": "a@a.test", "email_verified": true});
        merge_userinfo(&mut raw, serde_json::from_value(userinfo).unwrap());
        Claims::parse(&raw, "groups")
    }

    #[test]
    fn userinfo_counts_only_for_the_same_account() {
        assert_eq!(merged(json!({"sub": "1", "groups": "staff"})).groups, ["staff"]);
        assert_eq!(merged(json!({"sub": "1", "groups": ["a", 7, "b"]})).groups, ["a", "b"]);
        assert!(merged(json!({"sub": "2", "groups": ["staff"]})).groups.is_empty());
    }

    #[test]
    fn another_address_from_userinfo_is_not_verified_by_the_token() {
        assert_eq!(merged(json!({"sub": "1", "email": "a@a.test"})).email_verified, Some(true));
        assert_eq!(merged(json!({"sub": "1", "email": "b@a.test"})).email_verified, None);
    }
}
