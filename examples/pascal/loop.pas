{ A hand-wired loop that counts up until its value is over 10.

  fpc $(flowgraph config --fpc) loop.pas && ./loop

  Given a name such as libcounter.so, it also compiles the loop into a library that needs no Python. }
program loop;

{$mode objfpc}{$H+}

uses
  flowgraph_api, flowgraph;

const
  Starts: array[1..3] of Int32 = (0, 10, 42);

var
  Graph: TGraph;
  Session: TSession;
  Start: Int32;

begin
  Graph := TGraph.Create;
  Graph.AddPlaceholder('input', FG_INT32, []);
  Graph.AddLiteral('ten', Int32Value(10));
  Graph.AddLiteral('one', Int32Value(1));

  Graph.AddEnter('input', 'enter', 'myframe');
  Graph.AddMerge(['enter', FG_PENDING], 'merge');
  Graph.AddGreater('merge', 'ten', 'done');
  Graph.AddSwitch('merge', 'done', 'switch');
  Graph.AddExit('switch:1', 'exit');
  Graph.AddAdd('switch:0', 'one', 'add');
  Graph.AddNextIteration('add', 'next');
  Graph.UpdateInput('merge', 1, 'next');

  Session := TSession.Create(Graph);
  for Start in Starts do
    WriteLn(Start, ' -> ', Session.Run(['input'], [Int32Value(Start)], 'exit').AsInt32);
  Session.Free;

  if ParamCount > 0 then
  begin
    Graph.SetOutputs(['exit']);
    Graph.Compile(ParamStr(1));
  end;
  Graph.Free;
end.
