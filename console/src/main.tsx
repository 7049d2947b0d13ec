import { render } from "preact";
import { useEffect, useState } from "preact/hooks";
import { Link, Route, Switch, useLocation } from "wouter-preact";
import { ApiError, call, get, Me, SIGNED_OUT, useLoad } from "./api";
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
import type { User } from "./types";
import { Empty, Loaded, Page } from "./ui";

const SECTIONS = ["Sessions", "Routines", "Environments", "Pools", "Usage", "Team", "Settings"];

/** The user, or why nobody is signed in. `berth open` puts its link in the fragment. */
async function identify(): Promise<User | string> {
  const link = new URLSearchParams(location.hash.slice(1)).get("link");
  let refusal = "";
  if (link) {
    history.replaceState(null, "", location.pathname);
    await call("POST", "/sign-in/browser", undefined, { authorization: `Bearer ${link}` }).catch(
      (error: Error) => (refusal = error.message),
    );
  }
  return get<User>("/me").catch((error: ApiError) => (error.status === 401 ? refusal : Promise.reject(error)));
}

function Console({ me }: { me: User }) {
  const [path] = useLocation();
  const current = path.split("/")[1] || "sessions";
  const id = (params: { id?: string }) => encodeURIComponent(params.id ?? "");
  useEffect(() => scrollTo(0, 0), [current]);
  return (
    <Me.Provider value={me}>
      <a class="skip" href="#main">
        Skip to the page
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
            {(params) => <SessionPage key={params.id} id={id(params)} tab={params.tab ?? ""} />}
          </Route>
          <Route path="/routines" component={Routines} />
          <Route path="/routines/:id">{(params) => <RoutinePage key={params.id} id={id(params)} />}</Route>
          <Route path="/environments" component={Environments} />
          <Route path="/environments/:id">{(params) => <EnvironmentPage key={params.id} id={id(params)} />}</Route>
          <Route path="/pools" component={Pools} />
          <Route path="/usage" component={UsagePage} />
          <Route path="/team" component={TeamPage} />
          <Route path="/settings" component={Settings} />
          <Route path="/login/:id">{(params) => <Approve digest={id(params)} />}</Route>
          <Route>
            <Page title="No such page">
              <Empty>
                Go to <Link href="/">your sessions</Link>.
              </Empty>
            </Page>
          </Route>
        </Switch>
      </main>
    </Me.Provider>
  );
}

function App() {
  const who = useLoad("me", 0, identify);
  const [, navigate] = useLocation();
  const [hasLeft, setHasLeft] = useState(false);
  const isIn = typeof who.data === "object";
  useEffect(() => {
    const leave = () => isIn && setHasLeft(true);
    const back = isIn && sessionStorage.getItem("back");
    if (back) {
      sessionStorage.removeItem("back");
      navigate(back, { replace: true });
    }
    addEventListener(SIGNED_OUT, leave);
    return () => removeEventListener(SIGNED_OUT, leave);
  }, [isIn]);
  return (
    <Loaded from={who}>
      {(me) =>
        typeof me === "string" || hasLeft ? <SignIn refusal={hasLeft ? "" : String(me)} /> : <Console me={me} />
      }
    </Loaded>
  );
}

render(<App />, document.body);
