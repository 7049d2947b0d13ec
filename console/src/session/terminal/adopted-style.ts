// Takes the place of the <style> elements that xterm.js makes, which the content security policy
// forbids. The policy allows a style sheet that a script constructs. See console/xterm-plugin.js.

class AdoptedStyle extends HTMLElement {
  private readonly sheet = new CSSStyleSheet();

  override get textContent(): string {
    return "";
  }

  override set textContent(rules: string | null) {
    this.sheet.replaceSync(rules ?? "");
  }

  connectedCallback() {
    document.adoptedStyleSheets = [...document.adoptedStyleSheets, this.sheet];
  }

  disconnectedCallback() {
    document.adoptedStyleSheets = document.adoptedStyleSheets.filter((one) => one !== this.sheet);
  }
}

customElements.define("adopted-style", AdoptedStyle);
