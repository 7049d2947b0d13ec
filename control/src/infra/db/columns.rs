//! Column types for typed rows.
//!
//! The `Any` driver knows only text, integers and bytes. Each type here decodes one of those into
//! the value that it stores, so a bad value fails the query and the error names its column.

use std::str::FromStr;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use sqlx::any::{AnyTypeInfo, AnyValueRef};
use sqlx::error::BoxDynError;
use sqlx::{Any, Decode, Type};

/// Text that parses into `T`, such as an id or a keyword.
pub(crate) struct Parsed<T>(pub(crate) T);

/// Text that is the JSON of a `T`.
pub(crate) struct Json<T>(pub(crate) T);

/// A time, stored as milliseconds since the Unix epoch.
#[derive(Clone, Copy)]
pub(crate) struct Millis(pub(crate) Timestamp);

/// An integer that is never negative.
#[derive(Clone, Copy)]
pub(crate) struct Count(pub(crate) u64);

/// An integer that is 0 for false.
#[derive(Clone, Copy)]
pub(crate) struct Flag(pub(crate) bool);

/// Implements `Type` and `Decode` for a column type, given how to convert its stored form.
macro_rules! column {
    ([$($generics:tt)*] $column:ty, |$value:ident: $stored:ty| $convert:expr) => {
        impl<'r, $($generics)*> Decode<'r, Any> for $column {
            fn decode(value: AnyValueRef<'r>) -> Result<Self, BoxDynError> {
                let $value = <$stored as Decode<'r, Any>>::decode(value)?;
                Ok(Self($convert))
            }
        }

        impl<$($generics)*> Type<Any> for $column {
            fn type_info() -> AnyTypeInfo {
                <$stored as Type<Any>>::type_info()
            }

            fn compatible(stored: &AnyTypeInfo) -> bool {
                <$stored as Type<Any>>::compatible(stored)
            }
        }
    };
}

column!([T: FromStr<Err: Into<BoxDynError>>] Parsed<T>, |text: &str| {
    text.parse::<T>().map_err(Into::<BoxDynError>::into)?
});
column!([T: DeserializeOwned] Json<T>, |text: &str| serde_json::from_str(text)?);
column!([] Millis, |number: i64| Timestamp::from_millisecond(number)?);
column!([] Count, |number: i64| u64::try_from(number)?);
column!([] Flag, |number: i64| number != 0);
