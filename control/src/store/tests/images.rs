use berth_protocol::image::{DEFAULT_IMAGE, ImageBuild, ImageContent};
use berth_protocol::team::AuditEntry;

use super::*;

fn two_layers(name: &str) -> ImageContent {
    let layers = ["base", name].map(|text| Layer { digest: Digest::of(text), bytes: 1 });
    ImageContent { layers: layers.into(), ..Default::default() }
}

impl Site {
    /// Leaves the image as release 0.1.0 would have, with no origin.
    async fn store_as_first_release(&self) {
        self.store.put_image(&self.user.user_id, DEFAULT_IMAGE, &two_layers("old")).await.unwrap();
        sqlx::query("DELETE FROM settings WHERE name = 'default_image'")
            .execute(&self.store.writer)
            .await
            .unwrap();
    }

    async fn audit_request(&self, path: &str, status: u16) {
        let entry = AuditEntry {
            id: uuid::Uuid::now_v7().to_string(),
            time: Timestamp::now(),
            user_id: self.user.user_id.clone(),
            user: self.user.email.clone(),
            via: String::new(),
            action: String::new(),
            path: path.into(),
            status: Some(status),
            detail: serde_json::Value::Null,
        };
        self.store.put_audit(&entry).await.unwrap();
    }

    pub(super) async fn request_build(&self, recipe: Option<&str>) -> SessionId {
        self.audit_request("/v1/images/default/build", 200).await;
        let (id, owner) = (SessionId::generate(), self.user.user_id.clone());
        let environment = self.store.default_environment(&owner).await.unwrap().id;
        let build = ImageBuild { from: None, recipe: recipe.map(Into::into) };
        let plan = crate::plan::for_image(&self.user, DEFAULT_IMAGE, build);
        let session = SessionRecord::new(id.clone(), owner, environment, "build".into(), plan);
        self.store.create_session(session, None, None, None).await.unwrap();
        id
    }

    async fn needs_build(&self, now: Timestamp) -> bool {
        self.store.image_needs_build(DEFAULT_IMAGE, &self.runner.pool, now).await.unwrap()
    }
}

pub(super) async fn an_outdated_default_image_is_rebuilt_once_and_kept_if_that_fails(site: Site) {
    let (store, runner) = (&site.store, &site.runner);
    let claim = async |lease| store.claim_image(runner, lease, DEFAULT_IMAGE, true).await.unwrap();
    let (first, second) = (site.lease().await, site.lease().await);
    site.store_as_first_release().await;
    assert!(site.needs_build(Timestamp::now()).await);
    assert_eq!((claim(&first).await, claim(&second).await), (true, false));

    // A runner whose build failed hands back the old image.
    store.finish_image(runner, &first, &two_layers("old")).await.unwrap();
    assert_eq!(
        (site.needs_build(in_seconds(3600)).await, site.needs_build(in_seconds(86401)).await),
        (false, true)
    );

    site.store_as_first_release().await;
    assert!(claim(&second).await);
    store.finish_image(runner, &second, &two_layers("new")).await.unwrap();
    assert_eq!(
        store.image(DEFAULT_IMAGE, &runner.pool).await.unwrap().unwrap().content,
        two_layers("new")
    );
    assert!(!site.needs_build(in_seconds(86401)).await && !claim(&first).await);

    // An import during a rebuild wins.
    site.store_as_first_release().await;
    assert!(claim(&first).await);
    store.put_image(&site.user.user_id, DEFAULT_IMAGE, &two_layers("own")).await.unwrap();
    store.finish_image(runner, &first, &two_layers("new")).await.unwrap();
    assert_eq!(
        store.image(DEFAULT_IMAGE, &runner.pool).await.unwrap().unwrap().content,
        two_layers("own")
    );
}

pub(super) async fn an_owners_default_image_from_the_first_release_is_never_rebuilt(site: Site) {
    let is_rebuilt = async || {
        site.store_as_first_release().await;
        site.needs_build(Timestamp::now()).await
    };
    site.audit_request("/v1/images/default", 403).await;
    site.audit_request("/v1/images/default-2", 200).await;
    site.request_build(None).await;
    assert!(is_rebuilt().await, "a refusal, another image and a probe change nothing");
    let build = site.request_build(Some("apt-get install cowsay")).await;
    assert!(!is_rebuilt().await, "it has an owner's recipe");
    site.store.delete_session(&build).await.unwrap();
    assert!(!is_rebuilt().await, "its recipe is unknown");

    sqlx::query("DELETE FROM audit").execute(&site.store.writer).await.unwrap();
    site.audit_request("/v1/images/Default", 200).await;
    assert!(!is_rebuilt().await, "it was imported");
}
