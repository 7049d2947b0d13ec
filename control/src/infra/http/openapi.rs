//! The parts of the OpenAPI document that no single route declares.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::response::IntoResponse;
use berth_protocol::ErrorBody;
use utoipa::openapi::path::{Parameter, ParameterBuilder, ParameterIn};
use utoipa::openapi::schema::AdditionalProperties;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{ContentBuilder, OpenApi, Ref, RefOr, Required, ResponseBuilder, Schema};

#[derive(utoipa::OpenApi)]
#[openapi(
    info(title = "berth", description = "Sessions of coding agents in sandboxes."),
    security(("token" = [])),
    components(schemas(ErrorBody)),
    paths(describe),
)]
struct Document;

/// The document before any route is added.
pub(crate) fn base_document() -> OpenApi {
    <Document as utoipa::OpenApi>::openapi()
}

/// Adds what all routes share: the bearer token, the error response and the path's parameters.
pub(crate) fn complete(mut document: OpenApi) -> OpenApi {
    let components = document.components.get_or_insert_default();
    components
        .add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    // A request may not have unknown fields, but a response may: it can embed the same schema, or
    // come from a later version.
    for schema in components.schemas.values_mut() {
        if let RefOr::T(Schema::Object(object)) = schema
            && matches!(
                object.additional_properties.as_deref(),
                Some(AdditionalProperties::FreeForm(false))
            )
        {
            object.additional_properties = None;
        }
    }
    inline_failure_events(&mut components.schemas);
    let error = ContentBuilder::new().schema(Some(Ref::from_schema_name("ErrorBody"))).build();
    let error =
        ResponseBuilder::new().description("An error.").content("application/json", error).build();
    for (path, item) in &mut document.paths.paths {
        for operation in
            [&mut item.get, &mut item.put, &mut item.post, &mut item.patch, &mut item.delete]
                .into_iter()
                .flatten()
        {
            operation.responses.responses.insert("default".into(), error.clone().into());
            // utoipa sees only the path parameters that a handler takes as plain types.
            let parameters = operation.parameters.get_or_insert_default();
            parameters.retain(|known| {
                !matches!(known, RefOr::T(Parameter { parameter_in: ParameterIn::Path, .. }))
            });
            for name in
                path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'))
            {
                let parameter = ParameterBuilder::new()
                    .name(name)
                    .parameter_in(ParameterIn::Path)
                    .required(Required::True);
                parameters.push(
                    parameter
                        .schema(Some(<String as utoipa::PartialSchema>::schema()))
                        .build()
                        .into(),
                );
            }
        }
    }
    document
}

/// Writes the fields of `Failure` into each event that contains one. utoipa would use `allOf`, but
/// released documents show these events as plain objects, and generated clients depend on that.
fn inline_failure_events(schemas: &mut BTreeMap<String, RefOr<Schema>>) {
    let Some(RefOr::T(Schema::Object(failure))) = schemas.get("Failure").cloned() else { return };
    let Some(RefOr::T(Schema::OneOf(events))) = schemas.get_mut("Event") else { return };
    for event in &mut events.items {
        if let RefOr::T(Schema::AllOf(parts)) = event
            && let [RefOr::Ref(fields), RefOr::T(Schema::Object(tag))] = &parts.items[..]
            && fields.ref_location == "#/components/schemas/Failure"
        {
            let mut object = tag.clone();
            object.description = parts.description.clone();
            object.properties.extend(failure.properties.clone());
            object.required.extend(failure.required.clone());
            *event = RefOr::T(Schema::Object(object));
        }
    }
}

/// This document.
#[utoipa::path(get, path = "/openapi.json", security(()), responses((status = OK, body = Object)))]
pub(crate) async fn describe(document: Arc<OpenApi>) -> axum::response::Response {
    axum::Json(&*document).into_response()
}
