//! Searching sessions, and the overview.

use berth_protocol::event::TurnOutcome;
use berth_protocol::overview::Seen;
use berth_protocol::session_list::SessionFilter;

use crate::sessions::plan;
use crate::sessions::search::Query;
use crate::testing::*;

on_both_databases!(
    every_text_is_found_in_any_script_and_case,
    an_id_matches_only_what_looks_like_one,
    the_index_agrees_with_a_scan_on_every_page,
    text_that_is_gone_leaves_the_index,
    sessions_from_before_the_migration_are_found_and_grouped,
    a_result_needs_its_owner_until_it_is_seen,
);

impl Site {
    async fn start(&self, prompt: &str, repository: Option<&str>) -> SessionRecord {
        let environment = self.store.default_environment(&self.user.user_id).await.unwrap();
        let repositories = Vec::from_iter(repository.map(|name| name.parse().unwrap()));
        let request = NewSession { prompt: prompt.into(), repositories, ..Default::default() };
        let (id, owner) = (SessionId::generate(), self.user.user_id.clone());
        let plan = plan::for_task(&id, &self.user, &environment.spec, &request).unwrap();
        let session = SessionRecord::new(id, owner, environment.id, plan::title(prompt), plan);
        self.store.create_session(session, Some(prompt.into()), None, None).await.unwrap().session
    }

    async fn list(&self, filter: SessionFilter) -> Vec<SessionId> {
        let found = self.store.sessions(&self.user.user_id, &filter).await.unwrap();
        found.into_iter().map(|session| session.id).collect()
    }

    async fn find(&self, words: &str) -> Vec<SessionId> {
        self.list(SessionFilter { search: Some(words.into()), ..Default::default() }).await
    }

    async fn groups(&self) -> String {
        let groups = self.store.overview(&self.user.user_id, 1).await.unwrap().groups;
        Vec::from_iter(groups.iter().map(|group| format!("{} {}", group.attention, group.total)))
            .join(", ")
    }
}

async fn every_text_is_found_in_any_script_and_case(site: Site) {
    let first = site.start("Mend it\nОшибка на Straße, 100%", Some("acme/shop-front")).await;
    let other = site.start("ΟΔΟΣ İstanbul\0", None).await.id;
    assert_eq!(site.find("修复").await, []);
    site.store.send_message(&first.id, "请修复登录页面 cafe\u{301}".into(), None).await.unwrap();
    for words in [
        "ОШИБ",
        "strasse MEND",
        "登录",
        "页",
        "CAFÉ",
        "p-fr",
        "0%",
        "github.com/acme/shop-front.git",
    ] {
        assert_eq!(site.find(words).await, std::slice::from_ref(&first.id), "{words}");
    }
    assert_eq!(site.find("οδός ıstan").await, std::slice::from_ref(&other));
    for words in ["mend οδος", "m_nd", "m%d", "页登", "' OR 1=1 --", "mendit"] {
        assert_eq!(site.find(words).await, [], "{words}");
    }
    assert_eq!(site.find(" \0").await, [other, first.id.clone()]);

    let query = Query::parse("mend 登录").unwrap().unwrap();
    let matches = site.store.explain_match(&first, &query).await.unwrap();
    let sources = Vec::from_iter(matches.iter().map(|one| (one.source.as_str(), one.turn)));
    assert_eq!(sources, [("title", None), ("prompt", Some(2))]);

    let member = site.store.add_user("member@a.test", Role::Member).await.unwrap().token;
    let member = site.store.login(&member).await.unwrap().unwrap().user.user_id;
    let filter = SessionFilter { search: Some("mend".into()), shared: true, ..Default::default() };
    assert!(site.store.sessions(&member, &filter).await.unwrap().is_empty());
    site.store.share_session(&first.id, true).await.unwrap();
    assert_eq!(site.store.sessions(&member, &filter).await.unwrap().len(), 1);
}

async fn an_id_matches_only_what_looks_like_one(site: Site) {
    let SessionRecord { id, plan, .. } = site.start("zoom", Some("x/y")).await;
    let (digits, url) = (id.digits(), format!("https://a.test/sessions/{id}/changes"));
    for words in [id.as_str(), &id.as_str()[..11], &digits[..12], &plan.branch, &url] {
        assert_eq!(site.find(words).await, std::slice::from_ref(&id), "{words}");
    }
    for words in ["session", "session_", "claude", "git", &digits[..3], &digits[27..]] {
        assert_eq!(site.find(words).await, [], "{words}");
    }
}

async fn the_index_agrees_with_a_scan_on_every_page(site: Site) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut word = |length| String::from_iter((0..length).map(|_| random.char('р'..='у')));
    let mut sessions = Vec::new();
    // More than the blocks that a search reads first.
    for _ in 0..330 {
        let prompt = format!("{} {}", word(7), word(5));
        sessions.insert(0, (site.start(&prompt, None).await.id, prompt));
    }
    for length in 1..=7 {
        let (search, mut found) = (word(length), Vec::<SessionId>::new());
        loop {
            let (search, before) = (Some(search.clone()), found.last().cloned());
            let filter = SessionFilter { search, before, limit: Some(70), ..Default::default() };
            match site.list(filter).await {
                page if page.is_empty() => break,
                page => found.extend(page),
            }
        }
        let expected = sessions.iter().filter(|(_, prompt)| prompt.contains(&search));
        assert_eq!(found, Vec::from_iter(expected.map(|(id, _)| id.clone())), "{search}");
    }
    let before = Some(sessions[327].0.clone());
    assert_eq!(site.list(SessionFilter { before, ..Default::default() }).await.len(), 2);
}

async fn text_that_is_gone_leaves_the_index(site: Site) {
    let grams = async || {
        let query = sqlx::query_as::<_, (i64, i64)>("SELECT * FROM search_grams ORDER BY id");
        query.fetch_all(&site.store.reader).await.unwrap()
    };
    let kept = site.start("a walrus", None).await.id;
    assert_eq!(site.find("walrus").await.len(), 1);
    let before = grams().await;
    let id = site.start("another walrus", None).await.id;
    for (title, hits) in [("heron", 1), ("otter", 0)] {
        site.store.rename_session(&id, title.into()).await.unwrap();
        assert_eq!(site.find("heron").await.len(), hits);
    }
    site.store.send_message(&id, "puffin".into(), None).await.unwrap();
    for (event, hits) in [
        (Event::MessageEdited { turn: 2, text: "gannet".into() }, [0, 1]),
        (Event::MessageWithdrawn { turn: 2 }, [0, 0]),
    ] {
        let mut log = site.store.lock_session(&id).await.unwrap();
        log.append(event).await.unwrap();
        log.commit().await.unwrap();
        assert_eq!([site.find("puffin").await.len(), site.find("gannet").await.len()], hits);
    }
    site.store.delete_session(&id).await.unwrap();
    assert_eq!(site.find("walrus").await, [kept]);
    site.purge().await;
    assert_eq!(grams().await, before);
    let words = sqlx::query_scalar::<_, String>("SELECT words FROM search_entries");
    assert!(!words.fetch_all(&site.store.reader).await.unwrap().concat().contains("otter"));
}

async fn sessions_from_before_the_migration_are_found_and_grouped(site: Site) {
    let (old, archived) = (site.start("one", None).await.id, site.start("two", None).await.id);
    site.store.send_message(&old, "Потом".into(), None).await.unwrap();
    let mut log = site.store.lock_session(&archived).await.unwrap();
    log.append(Event::Archived).await.unwrap();
    log.commit().await.unwrap();
    let migrations = crate::infra::db::MIGRATIONS;
    let (_, sql) = migrations.iter().find(|(name, _)| *name == "search and overview").unwrap();
    let sql = format!(
        "DROP TABLE search_queue; DROP TABLE search_entries; DROP TABLE search_grams;
         DROP TABLE overview; {}",
        sql.replace(if site.store.is_postgres { "--postgres:" } else { "--sqlite:" }, "")
    );
    sqlx::raw_sql(sqlx::AssertSqlSafe(sql)).execute(&site.store.writer).await.unwrap();
    assert_eq!(site.find("потом").await, [old]);
    assert_eq!(site.groups().await, "working 1");
}

async fn a_result_needs_its_owner_until_it_is_seen(site: Site) {
    let (lease, store, user) = (site.lease().await, &site.store, &site.user.user_id);
    let id = &lease.session_id;
    let turn = |turn, code: Option<ErrorCode>| {
        let outcome =
            TurnOutcome { turn, exit_code: code.is_some().into(), code, ..Default::default() };
        [Event::TurnStarted { turn }, Event::TurnFinished(outcome)]
    };
    assert_eq!(site.groups().await, "working 1");
    site.report(&lease, 0, &turn(1, None)).await.unwrap();
    site.report(&lease, 2, &[Event::BackgroundJobs { running: true }]).await.unwrap();
    let earlier = Seen { session_id: None, through: Some(in_seconds(-3600)) };
    store.mark_seen(user, &earlier).await.unwrap();
    assert_eq!(site.groups().await, "finished 1");
    store.mark_seen(user, &Seen { session_id: Some(id.clone()), through: None }).await.unwrap();
    assert_eq!(site.groups().await, "working 1");
    site.report(&lease, 3, &[Event::BackgroundJobs { running: false }]).await.unwrap();
    for (number, code, expected) in
        [(2, ErrorCode::AgentFailed, "failed 1"), (3, ErrorCode::Interrupted, "none 1")]
    {
        store.send_message(id, "more".into(), None).await.unwrap();
        assert_eq!(site.groups().await, "working 1");
        site.report(&lease, 2 * u64::from(number), &turn(number, Some(code))).await.unwrap();
        assert_eq!(site.groups().await, expected);
    }
    store.delete_session(id).await.unwrap();
    assert_eq!(site.groups().await, "");
}
