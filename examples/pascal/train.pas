{ Teaches a small network XOR in a loop of the graph, and saves it. A later start resumes from that file.

  fpc $(flowgraph config --fpc) train.pas && ./train && ./train }
program train;

{$mode objfpc}{$H+}

uses
  SysUtils, flowgraph_api, flowgraph;

const
  Path = 'xor.flow';
  Weights: array[0..3] of string = ('w1', 'b1', 'w2', 'b2');
  Slopes: array[0..3] of string = ('dw1', 'db1', 'dw2', 'db2');

{ The nodes are called Name and Name/..., and read the weights as they are at this point of the program. }
procedure AddNetwork(Graph: TGraph; const Name: string);
begin
  Graph.AddOp('Gemm', ['x', 'w1', 'b1'], Name + '/sums');
  Graph.AddOp('Tanh', [Name + '/sums'], Name + '/hidden');
  Graph.AddOp('Gemm', [Name + '/hidden', 'w2', 'b2'], Name);
  Graph.AddSub(Name, 'y', Name + '/errors');
  Graph.AddOp('ReduceSumSquare', [Name + '/errors'], Name + '/loss', ['keepdims', False]);
end;

function NewGraph: TGraph;
var
  I: Integer;
begin
  Result := TGraph.Create;
  Result.AddPlaceholder('x', FG_FLOAT32, [-1, 2]);
  Result.AddPlaceholder('y', FG_FLOAT32, [-1, 1]);
  Result.AddPlaceholder('trips', FG_INT32, []);
  Result.AddVariable('w1', SingleTensor([2, 3], [0.9, -0.7, 0.3, 0.8, 0.6, -0.5]));
  Result.AddVariable('b1', SingleTensor([3], [0.1, -0.4, 0.2]));
  Result.AddVariable('w2', SingleTensor([3, 1], [0.5, -0.3, 0.4]));
  Result.AddVariable('b2', SingleTensor([1], [0]));
  Result.AddVariable('steps', Int32Value(0));
  Result.AddLiteral('zero', Int32Value(0));
  Result.AddLiteral('one', Int32Value(1));
  Result.AddLiteral('rate', SingleValue(-0.05));

  Result.BeginWhile(['zero'], ['i'], 'training');
  Result.AddLess('i', 'trips', 'goes_on');
  Result.BeginBody('goes_on');
  AddNetwork(Result, 'guess');
  Result.AddGradients('guess/loss', Weights, Slopes);
  for I := 0 to High(Weights) do
  begin
    Result.AddMul(Slopes[I], 'rate', Weights[I] + '/change');
    Result.AddAssignAdd(Weights[I], Weights[I] + '/change', Weights[I] + '/update');
  end;
  Result.AddAssignAdd('steps', 'one', 'count');
  Result.AddAdd('i', 'one', 'next');
  Result.EndWhile(['next'], ['trained']);

  AddNetwork(Result, 'answer');
end;

var
  Graph: TGraph;
  Session: TSession;
  X, Y: IValue;
  Results: TValues;
  Answer: Single;

begin
  if FileExists(Path) then Graph := TGraph.Load(Path) else Graph := NewGraph;
  Session := TSession.Create(Graph);
  X := SingleTensor([4, 2], [0, 0, 0, 1, 1, 0, 1, 1]);
  Y := SingleTensor([4, 1], [0, 1, 1, 0]);
  Results := Session.RunAll(['x', 'y', 'trips'], [X, Y, Int32Value(100)], ['trained', 'answer/loss', 'answer']);
  Session.Save(Path);

  Write('After ', Session.Variables['steps'].AsInt32, ' steps the loss is ', Results[1].AsSingle:0:3, ':');
  for Answer in Results[2].AsSingles do
    Write(' ', Round(Answer));
  WriteLn;
  Session.Free;
  Graph.Free;
end.
