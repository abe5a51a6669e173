{ Uses each part of the classes, from Delphi mode, and prints what it gets. }
program classes_demo;

{$mode delphi}{$modeswitch arrayoperators}

uses
  cthreads, SysUtils, flowgraph_api, flowgraph;

var
  Graph: TGraph;
  Session: TSession;

procedure Files;
begin
  Graph := TGraph.Create;
  Graph.AddPlaceholder('name', FG_STRING, []);
  Graph.AddOp('ReadFile', ['name'], 'contents', []);
  Session := TSession.Create(Graph, 'auto', ExtractFileDir(ParamStr(1)));
  WriteLn(Length(Session.Run(['name'], [StringTensor([], ['catboost.onnx'])], 'contents').AsStrings[0]));
  Session.Free;
  Graph.Free;
end;

procedure Ops;
var
  Results: TValues;
begin
  Graph := TGraph.Create;
  Graph.AddPlaceholder('x', FG_FLOAT32, [-1, 2]);
  Graph.AddOp('LeakyRelu', ['x'], 'leaky', ['alpha', 0.5]);
  Graph.AddOp('Transpose', ['leaky'], 'turned', ['perm', Int64Tensor([2], [1, 0])]);
  Graph.AddOp('Cast', ['turned'], 'whole', ['to', 'int32']);
  Graph.AddOp('Split', ['whole'], 'rows', ['num_outputs', 2], 2);
  Graph.Check;
  Session := TSession.Create(Graph);
  Results := Session.RunAll(['x'], [SingleTensor([2, 2], [-4, 2, 3, 8])], ['rows:0', 'rows:1']);
  WriteLn(Results[0].TypeText, ' ', Results[0].AsInt32s[0], ' ', Results[1].AsInt32s[1], ' ', Results[1].Shape[1]);
  WriteLn(Copy(Graph.ToDot, 1, 7));
  try
    Results[0].AsInt32;
  except
    on Error: EFlowgraph do WriteLn(Error.Message);
  end;
  Session.Free;
  Graph.Free;
end;

procedure Model;
var
  Port: TPort;
  Results: TValues;
begin
  Graph := TGraph.Load(ParamStr(1));
  for Port in Graph.Inputs + Graph.Outputs do
    WriteLn(Port.Name, ': ', Port.TypeText);
  Session := TSession.Create(Graph);
  Results := Session.RunAll(['features'], [SingleTensor([1, 2], [1, 0.5])], ['label', 'probabilities']);
  WriteLn(Results[0].AsInt64, ' ', Results[1].Count, ' ', Results[1].Element(0).Values.AsSingles[1] > 0.5);
  try
    Results[0].Count;
  except
    on Error: EFlowgraph do WriteLn(Error.Code, ' ', Error.Message);
  end;
  Session.Free;
  Graph.Free;
end;

procedure Containers;
var
  Maps: IValue;
begin
  Maps := SequenceValue([MapValue(StringTensor([2], ['a', 'b']), DoubleTensor([2], [1, 2]))]);
  WriteLn(Maps.TypeText, ' ', Maps.Element(0).Keys.AsStrings[1], ' ', Maps.Element(0).Values.AsDoubles[1]:0:1);
  WriteLn(EmptyOptional.Kind = FG_KIND_EMPTY_OPTIONAL, ' ', BooleanValue(True).AsBoolean, ' ',
    StringValue('s').AsString);
  WriteLn(Length(Int64Tensor([0], []).AsInt64s), ' ', Int64Value(High(Int64)).AsInt64, ' ',
    SingleValue(2).AsSingle:0:1);
end;

function CancelSoon(Unused: Pointer): PtrInt;
begin
  Sleep(200);
  Session.Cancel;
  Result := 0;
end;

procedure ShowWhyItStops;
begin
  try
    Session.Run(['x'], [Int32Value(0)], 'exit');
  except
    on Error: EFlowgraph do WriteLn('stopped with ', Error.Code);
  end;
end;

procedure Limits;
var
  Thread: TThreadID;
begin
  Graph := TGraph.Create;
  Graph.AddPlaceholder('x', 'int32[]');
  Graph.AddEnter('x', 'enter', 'f');
  Graph.AddMerge(['enter', 'enter'], 'merge');
  Graph.AddLess('merge', 'merge', 'never');
  Graph.AddSwitch('merge', 'never', 'switch');
  Graph.AddExit('switch:1', 'exit');
  Graph.AddNextIteration('switch:0', 'next');
  Graph.UpdateInput('merge', 1, 'next');
  try
    TSession.Create(Graph, 'auto', '', -2);
  except
    on Failure: EFlowgraph do WriteLn(Failure.Message);
  end;
  Session := TSession.Create(Graph, 'auto', '', 2);
  Session.MaxIterations := 5;
  ShowWhyItStops;
  Session.MaxIterations := 0;
  Thread := BeginThread(CancelSoon);
  ShowWhyItStops;
  WaitForThreadTerminate(Thread, 0);
  Session.Resume;
  Session.Timeout := 0.1;
  ShowWhyItStops;
  Session.Free;
  Graph.Free;
end;

var
  Live: Int64;

begin
  Ops;
  Model;
  Containers;
  Limits;
  Files;
  fg_live_handles(Live);
  WriteLn(Live, ' handles are left');
end.
