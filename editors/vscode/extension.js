// Starts `replaytrace dap`, and offers its commands (replaytrace/dap/commands.py) in the palette and the menus.
"use strict";

const fs = require("node:fs");
const path = require("node:path");
const vscode = require("vscode");

function findCommand(folder) {
  const chosen = vscode.workspace.getConfiguration("replaytrace", folder).get("command");
  const places = [...(folder ? [path.join(folder.uri.fsPath, ".venv", "bin")] : []), ...(process.env.PATH || "").split(path.delimiter)];
  const found = chosen || places.map((place) => path.join(place, "replaytrace")).find((file) => fs.existsSync(file));
  if (!found) throw new Error("replaytrace was not found in .venv or on PATH. Install it, or set replaytrace.command.");
  return found;
}

// With no launch.json, starting the debugger records the open file, or its tests.
function completeConfiguration(folder, config) {
  const file = vscode.window.activeTextEditor?.document.fileName;
  if (!config.type && file) {
    const target = /^test_|_test\.py$/.test(path.basename(file)) ? { module: "pytest", args: [file] } : { program: file };
    Object.assign(config, { type: "replaytrace", request: "launch", name: "Record this file", ...target });
  }
  return { cwd: folder?.uri.fsPath, ...config };
}

function send(line) {
  const session = vscode.debug.activeDebugSession;
  const options = { location: vscode.ProgressLocation.Notification, title: `replaytrace: ${line.split(" ")[0]}`, cancellable: true };
  return vscode.window.withProgress(options, (_progress, token) => {
    token.onCancellationRequested(() => session.customRequest("cancel", { command: "replaytrace" }));
    return session.customRequest("replaytrace", { line, frameId: vscode.debug.activeStackItem?.frameId });
  });
}

// A list reads `$(name)` as an icon, and the program's text must stay text.
const literal = (text) => text.replaceAll("$(", "\\$(");

async function ask(line) {
  const { rows } = await send(line);
  if (!rows.length) return vscode.window.showInformationMessage("Nothing was found.");
  const items = rows.map((row) => ({ label: literal(row.label), detail: literal(row.detail), moment: row.moment }));
  const picked = await vscode.window.showQuickPick(items, { placeHolder: "Jump to a moment", matchOnDetail: true });
  return picked && send(`go ${picked.moment}`);
}

async function askAbout(question, clicked, prompt) {
  const editor = vscode.window.activeTextEditor;
  const value = editor?.document.getText(editor.selection);
  const name = clicked?.variable?.evaluateName ?? (await vscode.window.showInputBox({ prompt, value }));
  return name === undefined ? undefined : ask(`${question} ${name}`);
}

const COMMANDS = {
  why: (clicked) => askAbout("why", clicked, "A variable, attribute or item; or nothing, for the failure or this line"),
  history: (clicked) => askAbout("history", clicked, "A variable, attribute or item"),
  suspects: () => ask("suspects"),
  edits: () => vscode.workspace.saveAll().then(() => send("edits")),
  parent: () => send("parent"),
  "back-in": () => send("back-in"),
  "back-out": () => send("back-out"),
};

exports.activate = (context) => {
  context.subscriptions.push(
    vscode.debug.registerDebugAdapterDescriptorFactory("replaytrace", {
      createDebugAdapterDescriptor: (session) => new vscode.DebugAdapterExecutable(findCommand(session.workspaceFolder), ["dap"]),
    }),
    vscode.debug.registerDebugConfigurationProvider("replaytrace", { resolveDebugConfiguration: completeConfiguration }),
    ...Object.entries(COMMANDS).map(([name, run]) => vscode.commands.registerCommand(`replaytrace.${name}`, run)),
  );
};
