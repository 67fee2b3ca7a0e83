// The dashboard's part in the browser. Streamlit calls the default export whenever `data` changes.

// Make one entry in the history for each click or key. A page that fills in its own address
// would otherwise add more, and Back would seem to do nothing.
function joinHistoryEntries() {
  const push = history.pushState.bind(history);
  let acted = false;
  for (const event of ["pointerdown", "click", "keydown", "input"]) {
    addEventListener(event, () => (acted = true), true);
  }
  history.pushState = (state, title, url) => {
    if (acted) {
      push(state, title, url);
    } else {
      history.replaceState(state, title, url);
    }
    acted = false;
  };
}

export default function ({ data, setTriggerValue }) {
  if (!window.layerscope) {
    window.layerscope = {};
    joinHistoryEntries();
  }
  document.cookie = `${data.cookie}; path=/; samesite=strict`;

  window.layerscope.socket?.close();
  const socket = new WebSocket(location.origin.replace("http", "ws") + data.changes);
  socket.onmessage = () => setTriggerValue("changed", true);
  window.layerscope.socket = socket;
}
