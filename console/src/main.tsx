// The entry point: signs the user in, and routes to the pages.
import { render } from "preact";
import { useEffect, useState } from "preact/hooks";
import { Link, Route, Switch, useLocation } from "wouter-preact";
import { api, type ApiError, SIGNED_OUT } from "./api/client";
import type { User } from "./api/types";
import { CurrentUser, useLoad } from "./hooks";
import { EnvironmentPage, Environments } from "./pages/environments";
import { Pools } from "./pages/pools";
import { RoutinePage, Routines } from "./pages/routines";
import { Sessions } from "./pages/sessions";
import { Settings } from "./pages/settings";
import { Approve, SignIn } from "./pages/sign-in";
import { TeamPage } from "./pages/team";
import { UsagePage } from "./pages/usage";
import { SessionPage } from "./session/page";
import "./style.css";
import { Empty, Loaded, Page } from "./ui/layout";

const SECTIONS = ["Sessions", "Routines", "Environments", "Pools", "Usage", "Team", "Settings"];

/** Finds out who is signed in. `berth open` puts a sign-in link's token in the URL's fragment. */
async function authenticate(): Promise<{ user?: User; linkError?: Error }> {
  const token = new URLSearchParams(location.hash.slice(1)).get("link");
  let linkError: Error | undefined;
  if (token) {
    history.replaceState(null, "", location.pathname);
    await api.post("/v1/sign-in/browser", { token }).catch((error: Error) => (linkError = error));
  }
  return api.get("/v1/me").then(
    (user) => ({ user }),
    (error: ApiError) => (error.status === 401 ? { linkError } : Promise.reject(error)),
  );
}

function Console({ me }: { me: User }) {
  const [path] = useLocation();
  const current = path.split("/")[1] || "sessions";
  useEffect(() => scrollTo(0, 0), [current]);
  return (
    <CurrentUser.Provider value={me}>
      <a class="skip" href="#main">
        Skip to content
      </a>
      <header class="top">
        <Link href="/" class="brand">
          <img src="/assets/icon.svg" alt="" width={24} height={24} /> berth
        </Link>
        <nav aria-label="Sections">
          {SECTIONS.filter((name) => me.role === "owner" || name !== "Pools").map((name) => (
            <Link
              key={name}
              href={`/${name.toLowerCase()}`}
              aria-current={name.toLowerCase() === current ? "page" : undefined}
            >
              {name}
            </Link>
          ))}
        </nav>
        <span class="muted who">{me.email}</span>
      </header>
      <main id="main" tabIndex={-1}>
        <Switch>
          <Route path="/" component={Sessions} />
          <Route path="/sessions" component={Sessions} />
          <Route path="/sessions/:id/:tab?">
            {(params) => <SessionPage key={params.id} id={params.id} tab={params.tab ?? ""} />}
          </Route>
          <Route path="/routines" component={Routines} />
          <Route path="/routines/:id">
            {(params) => <RoutinePage key={params.id} id={params.id} />}
          </Route>
          <Route path="/environments" component={Environments} />
          <Route path="/environments/:id">
            {(params) => <EnvironmentPage key={params.id} id={params.id} />}
          </Route>
          <Route path="/pools" component={Pools} />
          <Route path="/usage" component={UsagePage} />
          <Route path="/team" component={TeamPage} />
          <Route path="/settings" component={Settings} />
          <Route path="/login/:id">{(params) => <Approve digest={params.id} />}</Route>
          <Route>
            <Page title="Page not found">
              <Empty>
                Go to <Link href="/">your sessions</Link>.
              </Empty>
            </Page>
          </Route>
        </Switch>
      </main>
    </CurrentUser.Provider>
  );
}

function App() {
  const authentication = useLoad("me", authenticate);
  const [, navigate] = useLocation();
  const [wasSignedOut, setSignedOut] = useState(false);
  const hasUser = !!authentication.data?.user;
  useEffect(() => {
    const onSignedOut = () => hasUser && setSignedOut(true);
    // The page that was open before the redirect to the identity provider.
    const back = hasUser && sessionStorage.getItem("back");
    if (back) {
      sessionStorage.removeItem("back");
      navigate(back, { replace: true });
    }
    addEventListener(SIGNED_OUT, onSignedOut);
    return () => removeEventListener(SIGNED_OUT, onSignedOut);
  }, [hasUser]);
  return (
    <Loaded from={authentication}>
      {({ user, linkError }) =>
        user && !wasSignedOut ? <Console me={user} /> : <SignIn linkError={linkError} />
      }
    </Loaded>
  );
}

render(<App />, document.body);
