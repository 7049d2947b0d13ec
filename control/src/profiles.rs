//! Profiles: the files that each user, and the team, gives to every session.
//!
//! A profile's files are one blob. Its row has what a claim needs, so a start reads no blob unless
//! there is a profile.

mod queries;
mod routes;

pub(crate) use self::routes::router;
